// Ops that exist for the sake of speed. Each means no more than its definition in other ops.
#pragma once

#include "intaglio/extend/ops.h"

namespace intaglio {

namespace op {
/// Max and Min, but at a tie neither operand gets a gradient. They are the two halves of Clip.
extern const Op AtLeast, AtMost;
/// `of(a, b) + bias + addend`, kept between `low` and `high`, where `of` names a product or a convolution, whose
/// attributes it has too. The bias repeats along the result's elements. Either term may be a `full` of 0.
extern const Op Fused;
/// `x` times the normal distribution at `x`; and from `x` and the result's gradient, that of `x`.
extern const Op Gelu, GeluGradient;
/// The softmax of `x + mask` along the last axis. With `zeroes_nan`, a row that is masked throughout gives zeros.
extern const Op MaskedSoftmax;
/// From a softmax's result and its gradient, to the gradient of its operand. A result that is NaN counts as 0.
extern const Op SoftmaxGradient;
/// The gradient of the first operand of a `normalize` along the last axis, from the result's gradient, that operand,
/// the scale, the mean and the variance.
extern const Op RowNormGradient;
}  // namespace op

/// The op whose work a node does, apart from an epilogue.
const Op& base_of(const Node& node);

/// Whether an operand is a term that the op adds, and is zero throughout.
bool is_left_out(const Node& node, std::size_t input);

/// Whether a `normalize` goes along the last axis alone, with a scale and a bias for each place along it.
bool normalizes_rows(const Node& node);

}  // namespace intaglio
