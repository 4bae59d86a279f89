// An ONNX file does not say which initializers are weights, and exporters blur it. This decides.
#pragma once

#include "import/blueprint.h"
#include "intaglio/training.h"

namespace intaglio {

struct WeightChoice {
  Names trainable;
  /// With the reason.
  std::map<std::string, std::string> frozen;
  /// The frozen ones that steps still change.
  Names statistics;
};

/// For each weight that `untie` made, the initializer that it came from.
using Untied = std::map<std::string, std::string>;

WeightChoice choose_weights(const Model& model, const Blueprint& blueprint, const TensorMap& initializers,
                            const TrainingOptions& options, const Untied& untied);

}  // namespace intaglio
