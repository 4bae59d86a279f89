#pragma once

#include "intaglio/extend/ops.h"

namespace intaglio {

/// What a cross-entropy should take the softmax of, along `axis`: `scores`, unless the model has squashed its logits
/// once already. A single sigmoid stands for two classes, so its logits have two columns.
Value logits_behind(Value scores, std::int64_t axis);

}  // namespace intaglio
