// Connectionist temporal classification.
#pragma once

#include "intaglio/extend/ops.h"

namespace intaglio {

/// For each sequence, the negative log-probability of all the ways to spell its target, as [batch].
/// `log_probabilities` are [time, batch, classes], `targets` are [batch, longest], and both lengths are [batch].
/// A target that cannot be spelt has an infinite loss, or 0 with `zero_infinity`, and either way no gradient.
/// The result of narrow floats is float32.
Value ctc_loss(Value log_probabilities, Value targets, Value input_lengths, Value target_lengths, std::int64_t blank,
               bool zero_infinity);

}  // namespace intaglio
