#pragma once

#include "intaglio/extend/ops.h"
#include "intaglio/losses.h"

namespace intaglio {

/// Scalars that describe one batch.
struct Objective {
  Value loss;
  /// What the loss is a mean over, for combining batches. Unset if each example counts alike.
  Value count;
  /// How many of `count` were predicted rightly. Unset unless the loss has labels.
  Value correct;
};

/// `target` is unset for a loss that is just a tensor.
Objective build_loss(const Loss& loss, Value prediction, Value target);

}  // namespace intaglio
