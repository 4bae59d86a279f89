// What casts and quantised operators share. A quantised result has a floating-point twin with the same numbers. Later
// operators compute on the twin, which is fast and lets gradients pass, and whichever of the two is not read goes away.
#pragma once

#include "import/ops/families.h"

namespace intaglio {

inline constexpr TypeSet kBytes = one_of(DType::Int8, DType::UInt8);

/// The least and the greatest value of a quantised integer type.
std::pair<double, double> range_of(DType dtype);
/// The floats `x` as a small float type other than float8_e8m0. The gradient is 1, or 0 where they saturate.
Value to_small_float(Value x, DType dtype, bool saturate);
/// Rounds `steps`, which are divided by their scale already, adds the optional zero point, and saturates.
Value quantize(Value steps, Value zero_point, DType dtype, bool saturate = true);
/// `x - zero_point` in float32. The zero point is optional.
Value centred(Value x, Value zero_point);

struct Quantized {
  Value x, scale, zero_point;
};
/// `x` as uint8, over the least range that holds it and 0.
Quantized quantize_dynamically(Value x);

/// A scale or zero point that must have one element, as a scalar. An unset one stays unset.
Value per_tensor(Value parameter);
/// The same, except that it may be a vector along an axis of `x`. It is then shaped to broadcast with `x`.
Value per_axis(Value parameter, Value x, std::int64_t axis);

void add_quantized_operators(OperatorRegistry& ops);

}  // namespace intaglio
