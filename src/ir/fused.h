// Ops that exist for the sake of speed. Each means no more than its definition in other ops.
#pragma once

#include <cmath>
#include <numbers>

#include "intaglio/extend/ops.h"

namespace intaglio {

namespace op {
/// Max and Min, but at a tie neither operand gets a gradient. They are the two halves of Clip.
extern const Op AtLeast, AtMost;
/// `of(a, b) + bias + addend`, kept between `low` and `high`, where `of` names a product or a convolution, whose
/// attributes it has too. The bias repeats along the result's elements. Either term may be a `full` of 0.
extern const Op Fused;
/// `(a, b, indices, rows, weight, moments..., numbers)`: the update that "of" names, for a gradient that is the product
/// of `a` and `b` with `rows` added at `indices`. Either part may be empty.
extern const Op FusedUpdate;
/// `x` times the normal distribution at `x`; and from `x` and the result's gradient, that of `x`.
extern const Op Gelu, GeluGradient;
/// The same for the usual approximation, `x * sigmoid(kGeluSlope * x + kGeluCurvature * x^3)`.
extern const Op TanhGelu, TanhGeluGradient;
/// The softmax of `x + mask` along the last axis. With `zeroes_nan`, a row that is masked throughout gives zeros.
extern const Op MaskedSoftmax;
/// From a softmax's result and its gradient, to the gradient of its operand. A result that is NaN counts as 0.
extern const Op SoftmaxGradient;
/// `x / sqrt(mean(x^2) + epsilon) * scale` along the last axis, and that mean.
extern const Op RmsNormalize;
/// The gradient of the first operand of a `normalize` along the last axis, from the result's gradient, that operand,
/// the scale, the mean and the variance. Without "centres" it is that of an `rms_normalize`, whose mean is 0.
extern const Op RowNormGradient;
/// The mean and the variance over all axes but the last.
extern const Op Moments;
/// From the logits, the labels and the gradient of a `cross_entropy`, that of the logits.
extern const Op CrossEntropyGradient;
}  // namespace op

inline constexpr double kGeluSlope = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
inline constexpr double kGeluCurvature = 0.044715 * kGeluSlope;

/// Either form, in either direction.
bool is_gelu(const Node& node);

/// The scale has one element for each place along the last axis.
Value rms_normalize(Value x, Value scale, double epsilon);

/// The work of `product`, on these four operands of a `fused`. A term that is null is left out.
Value with_terms(const Node& product, Values operands, double low = -INFINITY, double high = INFINITY);

/// The op whose work a node does, apart from what has been fused into it.
const Op& base_of(const Node& node);

/// Whether an operand is a term that the op adds, and is zero throughout.
bool is_left_out(const Node& node, std::size_t input);

/// Whether a `normalize` goes along the last axis alone, with a scale and a bias for each place along it.
bool normalizes_rows(const Node& node);

}  // namespace intaglio
