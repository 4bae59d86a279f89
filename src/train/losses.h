#pragma once

#include <functional>

#include "intaglio/extend/control.h"
#include "intaglio/losses.h"

namespace intaglio {

/// Scalars that describe one batch.
struct Objective {
  Value loss;
  /// What the loss is a mean over, for combining batches. Unset if each example counts alike.
  Value count;
  /// How many predictions were right, and how many were judged. Unset unless the loss has classes.
  Value correct, judged;
};

/// What a loss is taken of.
struct LossOperands {
  Value prediction;
  /// Unset for a loss that is just a tensor.
  Value target;
  /// The values of `Loss::inputs`.
  std::map<std::string, Value> inputs;
  /// The keys, if the prediction came as maps.
  Value classes;
  std::function<void(const std::string&)> notice;
};

/// For any kind but Custom and Sum. It leaves out the factor.
Objective build_loss(const Loss& loss, LossOperands operands);

}  // namespace intaglio
