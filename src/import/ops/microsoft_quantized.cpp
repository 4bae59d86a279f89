// ONNX Runtime's weights of a few bits, with a scale and a zero point for each block. They are stored packed, and are
// expanded where they are used.
#include "import/ops/microsoft.h"

namespace intaglio {
namespace {

int bits_in(const Call& call) {
  const std::int64_t bits = call.integer("bits");
  expect(bits == 2 || bits == 4 || bits == 8, "the number of bits is {}, but it must be 2, 4 or 8", bits);
  return static_cast<int>(bits);
}

double middle_of(int bits) { return std::ldexp(1, bits - 1); }

std::int64_t parts_of(std::int64_t whole, std::int64_t part) { return (whole / part) + (whole % part == 0 ? 0 : 1); }

/// [..., fields, bytes] from [..., bytes], with the low bits first. Floats do this in vectors; shifts would not.
Value fields_of(Value bytes, int bits, DType dtype) {
  const Value whole = with_axis(cast(bytes, dtype), bytes.rank() - 1);
  if (bits == 8) return whole;
  Reals shifts;
  for (int low = 0; low < 8; low += bits) shifts.push_back(std::ldexp(1, -low));
  const Value shifted = floor(whole * bytes.graph().constant(Tensor({8 / bits, 1}, shifts).cast(dtype)));
  return shifted - floor(shifted * std::ldexp(1, -bits)) * std::ldexp(1, bits);
}

/// The first `count` numbers that are packed along the last axis.
Value unpacked(Value bytes, int bits, DType dtype, std::int64_t count) {
  const std::int64_t last = bytes.rank() - 1;
  expect(bytes.shape()[last] == parts_of(count, 8 / bits), "{} bytes do not hold {} numbers of {} bits",
         bytes.shape()[last], count, bits);
  Shape shape = bytes.shape();
  shape[last] *= 8 / bits;
  return slice_axis(reshape(move_axis(fields_of(bytes, bits, dtype), last, last + 1), shape), last, 0, count);
}

/// Older files flatten these operands.
Value with_shape(Value x, std::string_view name, const Shape& shape) {
  expect(x.size() == element_count(shape), "the input {} is {}, but it must be {}", name, x.shape(), shape);
  return reshape(x, shape);
}

/// Rows of A times the weights. The sum runs over the bytes' first fields, then their second, and so on: reordering the
/// few rows of A is cheaper than interleaving the weights.
Value product_with_packed(const Call& call, Value a) {
  const int bits = bits_in(call);
  const std::int64_t fields = 8 / bits;
  const std::int64_t block = call.integer("block_size");
  expect(block > 0 && block % fields == 0, "a block of {} weights does not fill whole bytes", block);
  const std::int64_t columns = call.integer("N");
  const std::int64_t depth = a.shape()[1];
  const std::int64_t blocks = parts_of(depth, block);
  const std::int64_t bytes = block / fields;
  const Value packed = with_shape(call[1], "B", {columns, blocks, bytes});
  const auto by_field = [&](Value x) {
    const Value filled = pad_or_crop(x, scalar_like(x, 0), {0, 0}, {0, (blocks * block) - depth});
    return move_axis(reshape(filled, {x.shape()[0], blocks, bytes, fields}), 3, 1);
  };
  const auto spread = [&](Value per_block) {
    if (!call[4]) return reshape(per_block, {columns, 1, blocks, 1});
    const Value groups = call[4].size() > depth ? slice_axis(call[4], 0, 0, depth) : call[4];
    return by_field(take(per_block, checked_indices(with_shape(groups, "g_idx", {depth}), blocks), 1));
  };
  const auto zero_points = [&](Value given) {
    if (given.dtype() != DType::UInt8) return cast(with_shape(given, "zero_points", {columns, blocks}), a.dtype());
    return unpacked(with_shape(given, "zero_points", {columns, parts_of(blocks, fields)}), bits, a.dtype(), blocks);
  };
  const Value levels =
      reshape(fields_of(reshape(packed, {columns, blocks * bytes}), bits, a.dtype()), {columns, fields, blocks, bytes});
  const Value weights = (call[3] ? levels - spread(zero_points(call[3])) : levels - middle_of(bits)) *
                        spread(widen(with_shape(call[2], "scales", {columns, blocks})));
  return matmul(reshape(by_field(a), {a.shape()[0], blocks * block}), reshape(weights, {columns, blocks * block}),
                "mk,nk->mn");
}

Value quantized_product(const Call& call) {
  const Value a = widen(call[0]);
  expect(a.rank() > 0 && a.shape().back() == call.integer("K"), "the input A is {}, but K is {}", a.shape(),
         call.integer("K"));
  expect(!call.flag("weight_prepacked"), "weights that are prepacked for CUDA are not supported");
  const Shape rows = between(a.shape(), 0, a.rank() - 1);
  const Shape shape = concatenated(rows, {call.integer("N")});
  // Empty weights stand for a projection that is left out.
  const Value y = call[1].size() == 0
                      ? call.graph().full({a.dtype(), shape}, 0)
                      : reshape(product_with_packed(call, reshape(a, {element_count(rows), a.shape().back()})), shape);
  return cast(plus_bias(y, call[5]), call[0].dtype());
}

/// Picks first, so that only what is picked is expanded.
Value quantized_gather(const Call& call) {
  const std::int64_t rank = call[0].rank();
  const std::int64_t axis = axis_within(call.integer("gather_axis"), rank);
  const std::int64_t blocked = axis_within(call.integer("quantize_axis"), rank);
  const bool is_bytes = call[0].dtype() == DType::UInt8;
  const int bits = is_bytes ? bits_in(call) : 8;
  expect(bits == 8 || (axis != rank - 1 && axis != blocked), "cannot gather along an axis that is packed or in blocks");
  Shape shape = call[0].shape();
  shape.back() *= 8 / bits;
  const std::int64_t block = call.flag("block_size") ? call.integer("block_size") : shape[blocked];
  expect(block > 0, "the block_size is {}, but it must be positive", block);
  Shape blocks = shape;
  blocks[blocked] = parts_of(shape[blocked], block);

  const DType dtype = widen(call[2]).dtype();
  const Shape result = concatenated(between(shape, 0, axis), call[1].shape(), between(shape, axis + 1, rank));
  if (element_count(shape) == 0) return call.graph().full({call[2].dtype(), result}, 0);
  const Value indices = cast(reshape(call[1], {call[1].size()}), DType::Int64);
  const auto size = static_cast<double>(shape[axis]);
  const Value is_valid = (indices >= -size) & (indices < size);
  const Value rows = select(is_valid, select(indices < 0, indices + size, indices), 0);
  const auto numbers = [&](Value x, std::int64_t count) {
    return x.dtype() == DType::UInt8 ? unpacked(x, bits, dtype, count) : cast(x, dtype);
  };
  const auto per_element = [&](Value x) {
    const Value places = axis == blocked ? rows : iota(call.graph(), DType::Int64, {shape[blocked]}, 0);
    const Value per_block = numbers(axis == blocked ? x : take(x, rows, axis), blocks.back());
    return take(per_block, places / static_cast<double>(block), blocked);
  };
  Value levels = numbers(take(call[0], rows, axis), axis == rank - 1 ? rows.size() : shape.back());
  if (call[3]) {
    Shape stored = blocks;
    stored.back() = parts_of(blocks.back(), 8 / bits);
    levels = levels - per_element(with_shape(call[3], "zero_points", stored));
  } else if (is_bytes) {
    levels = levels - middle_of(bits);
  }
  const Value y = levels * per_element(broadcast(call[2], blocks));
  const Value is_picked = reshape(is_valid, concatenated({rows.size()}, Shape(rank - axis - 1, 1)));
  return cast(reshape(select(is_picked, y, 0), result), call[2].dtype());
}

}  // namespace

void add_microsoft_quantized(OperatorRegistry& ops) {
  constexpr TypeSet kPackedBytes = one_of(DType::UInt8);
  ops.add("MatMulNBits", microsoft(),
          {.inputs = {{"A", kFloats},
                      setting("B", kPackedBytes),
                      setting("scales", like(0)),
                      optional_setting("zero_points", kPackedBytes | kFloats),
                      optional_setting("g_idx", kIndices),
                      optional_input("bias")},
           .attributes = {required("K", 0),
                          required("N", 0),
                          {"bits", 4},
                          required("block_size", 0),
                          {"accuracy_level", 0},
                          {"weight_prepacked", 0}},
           .note = "The weights and scales are frozen, and are expanded on each call. A is never quantised"},
          quantized_product);
  ops.add("GatherBlockQuantized", microsoft(),
          {.inputs = {setting("data", kPackedBytes | kSmallIntegers | kSmallFloats), setting("indices", kIndices),
                      setting("scales", kFloats), optional_setting("zero_points", like(0))},
           .attributes = {{"bits", 4}, {"block_size", 128}, {"gather_axis", 0}, {"quantize_axis", 1}},
           .result = like(2)},
          quantized_gather);
}

}  // namespace intaglio
