#pragma once

#include <cstdint>

#include "export/exporter.h"

namespace intaglio {

/// What the graph of a training step reads, as it is now.
struct StepSources {
  const TensorMap& feeds;
  const TensorMap& state;
  /// The graph has those that are not in `state` as constants.
  const TensorMap& initializers;
  /// The key of a step's random numbers is `random_bits(seed, steps_done)`.
  std::uint64_t seed;
  std::uint64_t steps_done;
};

/// Each piece of state becomes an input with an initializer, and an output NAME.next.
Model step_model(Exporter exporter, Graph step, const StepSources& sources);

}  // namespace intaglio
