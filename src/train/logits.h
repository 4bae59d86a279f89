#pragma once

#include "intaglio/extend/ops.h"

namespace intaglio {

struct Unsquashed {
  Value logits;
  /// As opposed to logits or log-probabilities.
  bool were_probabilities = false;
  /// Whether each class had a sigmoid of its own, so that they did not add up to 1.
  bool were_independent = false;
};

/// What a cross-entropy should take the softmax of, along `axis`: `scores`, unless the model has squashed its logits
/// once already. A single sigmoid stands for two classes, so its logits have two columns.
Unsquashed logits_behind(Value scores, std::int64_t axis);

/// z, if each of `probabilities` is sigmoid(z). Otherwise it is unset.
Value logit_behind(Value probabilities);

Value log_sigmoid(Value z);

}  // namespace intaglio
