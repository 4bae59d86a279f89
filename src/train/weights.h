// An ONNX file does not say which initializers are weights, and exporters blur it. This decides.
#pragma once

#include "import/blueprint.h"
#include "intaglio/training.h"
#include "train/constants.h"
#include "train/provenance.h"

namespace intaglio {

struct WeightChoice {
  Names trainable;
  /// With the reason.
  std::map<std::string, std::string> frozen;
  /// The frozen ones that steps still change.
  Names statistics;
};

WeightChoice choose_weights(const Blueprint& blueprint, const Provenance& provenance, const Constants& constants,
                            const TrainingOptions& options);

}  // namespace intaglio
