// Conversions between floats and linearly quantised numbers.
#include "import/ops/quantization.h"

namespace intaglio {
namespace {

constexpr TypeSet kQuantizedIntegers = kBytes | kSmallIntegers | one_of(DType::Int16, DType::UInt16);
constexpr TypeSet kQuantized = kQuantizedIntegers | kSmallFloats;
constexpr TypeSet kScales = kFloats | one_of(DType::Int32, DType::Float8E8M0);

using Conversion = std::function<Value(Value x, Value scale, Value zero_point)>;

/// Gives each block an axis of its own, so that no parameter needs to be repeated.
Value by_blocks(const Call& call, Value x, const Conversion& convert) {
  const std::int64_t axis = call.axis(x.rank());
  const std::int64_t size = x.shape()[axis];
  const std::int64_t block = std::min(call.integer("block_size"), std::max<std::int64_t>(size, 1));
  Shape blocks = x.shape();
  blocks[axis] = (size + block - 1) / block;
  const auto fitted = [&](Value parameter) {
    if (!parameter) return parameter;
    expect(parameter.shape() == blocks, "{} in blocks of {} needs scales and zero points of shape {}, not {}",
           x.shape(), call.integer("block_size"), blocks, parameter.shape());
    return with_axis(parameter, axis + 1);
  };
  Ints after(x.rank());
  after[axis] = (blocks[axis] * block) - size;
  const Value whole = pad_or_crop(x, scalar_like(x, 0), Ints(x.rank()), after);
  const Shape split = concatenated(between(blocks, 0, axis + 1), {block}, between(blocks, axis + 1, x.rank()));
  const Value y = convert(reshape(whole, split), fitted(call[1]), fitted(call[2]));
  return slice_axis(reshape(y, whole.shape()), axis, 0, size);
}

/// Calls `convert` with the node's scale and zero point, shaped to broadcast with `x`.
Value with_parameters(const Call& call, Value x, const Conversion& convert) {
  const std::int64_t block = call.integer("block_size");
  expect(block >= 0, "the block_size {} is negative", block);
  if (block > 0 && call[1].size() != 1) return by_blocks(call, x, convert);
  return convert(x, per_axis(call[1], x, call.integer("axis")), per_axis(call[2], x, call.integer("axis")));
}

/// The type that an attribute names, where 0 stands for none.
DType dtype_or(const Call& call, std::string_view name, DType otherwise) {
  return call.has(name) && call.integer(name) != 0 ? call.dtype(name) : otherwise;
}

Value quantize_linear(const Call& call) {
  const DType dtype = dtype_or(call, "output_dtype", call[2] ? call[2].dtype() : DType::UInt8);
  expect(kQuantized.has(dtype) && dtype != DType::Float8E8M0, "cannot quantise to {}", dtype);
  expect(!call[2] || call[2].dtype() == dtype, "the zero point must be of the output_dtype, {}", dtype);
  // Before version 23 the precision is left open, and ONNX Runtime divides in float32.
  const bool follows_scale = call.opset() >= 23 && kFloats.has(call[1].dtype());
  const DType precision = dtype_or(call, "precision", follows_scale ? call[1].dtype() : DType::Float32);
  expect(kFloats.has(precision), "cannot divide with a precision of {}", precision);
  return with_parameters(call, as_real(call[0], precision), [&](Value x, Value scale, Value zero_point) {
    return quantize(widen(x / cast(scale, precision)), zero_point, dtype, call.flag("saturate"));
  });
}

Value dequantize_linear(const Call& call) {
  const DType dtype = dtype_or(call, "output_dtype", call[1].dtype());
  expect(kFloats.has(dtype), "cannot dequantise to {}", dtype);
  const DType wide = dtype == DType::Float64 ? dtype : DType::Float32;
  return with_parameters(call, as_real(call[0], wide), [&](Value x, Value scale, Value zero_point) {
    return cast((zero_point ? x - cast(zero_point, wide) : x) * cast(scale, wide), dtype);
  });
}

}  // namespace

std::pair<double, double> range_of(DType dtype) {
  const double count = std::ldexp(1, bits_of(dtype));
  const double least = (kSigned | one_of(DType::Int4, DType::Int2)).has(dtype) ? -count / 2 : 0;
  return {least, least + count - 1};
}

Value to_small_float(Value x, DType dtype, bool saturate) {
  const double greatest = greatest_small(dtype);
  const Value exact = cast(saturate ? minimum(maximum(x, -greatest), greatest) : x, dtype);
  return surrogate(exact, surrogate(cast(exact, x.dtype()), select(abs(x) <= greatest, x, 0)));
}

Value quantize(Value steps, Value zero_point, DType dtype, bool saturate) {
  const auto shifted = [&](Value x) { return zero_point ? x + cast(zero_point, x.dtype()) : x; };
  if (kSmallFloats.has(dtype)) return to_small_float(shifted(steps), dtype, saturate);
  const auto [least, greatest] = range_of(dtype);
  const Value level = shifted(apply(op::Round, {steps}));
  const Value held = select(level > least, minimum(level, greatest), least);  // NaN becomes the least
  return surrogate(cast(held, dtype), surrogate(held, select(equal(held, level), steps, 0)));
}

Value centred(Value x, Value zero_point) {
  const Value real = as_real(x, DType::Float32);
  return zero_point ? real - cast(zero_point, DType::Float32) : real;
}

Quantized quantize_dynamically(Value x) {
  const Value low = minimum(reshape(reduce_min(detach(x), range(x.rank())), {}), 0);
  const Value high = maximum(reshape(reduce_max(detach(x), range(x.rank())), {}), 0);
  const Value scale = select(equal(high, low), 1, (high - low) / 255);
  const Value zero_point = quantize(-low / scale, {}, DType::UInt8);
  return {quantize(x / scale, zero_point, DType::UInt8), scale, zero_point};
}

Value per_tensor(Value parameter) {
  if (!parameter) return parameter;
  expect(parameter.size() == 1, "a scale or zero point has the shape {}, but must be one number", parameter.shape());
  return reshape(parameter, {});
}

Value per_axis(Value parameter, Value x, std::int64_t axis) {
  if (!parameter || parameter.size() == 1) return per_tensor(parameter);
  axis = axis_within(axis, x.rank());
  expect(parameter.shape() == Shape{x.shape()[axis]}, "a scale or zero point of shape {} does not fit axis {} of {}",
         parameter.shape(), axis, x.shape());
  return reshape(parameter, concatenated(parameter.shape(), Shape(x.rank() - axis - 1, 1)));
}

void add_quantization(OperatorRegistry& ops) {
  const std::string note = "The gradient passes straight through the rounding, and is 0 where it saturates";
  for (const Since& version : {since(10), since(1, "com.microsoft")}) {
    ops.add(
        "QuantizeLinear", version,
        {.inputs = {{"x", kFloats | one_of(DType::Int32)},
                    setting("y_scale", kScales),
                    optional_setting("y_zero_point", kQuantized)},
         .attributes = {{"axis", 1}, {"block_size", 0}, {"saturate", 1}, {"precision", 0}, allowed("output_dtype", 0)},
         .result = like(2),
         .result_attribute = "output_dtype",
         .note = note},
        quantize_linear);
    ops.add("DequantizeLinear", version,
            {.inputs = {{"x", kQuantized | one_of(DType::Int32)},
                        setting("x_scale", kScales),
                        optional_setting("x_zero_point", like(0))},
             .attributes = {{"axis", 1}, {"block_size", 0}, allowed("output_dtype", 0)},
             .result = like(1),
             .result_attribute = "output_dtype"},
            dequantize_linear);
  }
  ops.add("DynamicQuantizeLinear", since(11),
          {.inputs = {{"x", one_of(DType::Float32)}},
           .outputs = 3,
           .result = one_of(DType::UInt8),
           .note = "The gradient passes straight through the rounding; the scale and the zero point have none"},
          [](const Call& call) {
            const auto [y, scale, zero_point] = quantize_dynamically(call[0]);
            return Values{y, scale, zero_point};
          });
  add_quantized_operators(ops);
}

}  // namespace intaglio
