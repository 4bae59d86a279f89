// Operators that write elements to places that another tensor names.
#include "import/ops/indexing.h"

namespace intaglio {
namespace {

/// The mean of each element and its updates. Terms are divided before they are added, so that no sum overflows.
Value scattered_mean(Value x, Value indices, Value updates, std::int64_t axis) {
  expect(kNumbers.has(x.dtype()), "{} has no mean", x.dtype());
  const DType dtype = x.dtype();
  const DType wide = is_float(dtype) || dtype == DType::UInt64 ? widen(x).dtype() : DType::Int64;
  x = cast(x, wide);
  updates = cast(updates, wide);
  const auto total = [&](Value first, Value others) { return scatter_along(first, indices, others, axis, "add"); };
  const Value counts = total(full_like(x, 1), full_like(updates, 1));
  const Value divisors = take_along(counts, broadcast(indices, updates.shape()), axis);
  const Value quotient = total(x / counts, updates / divisors);
  if (is_float(dtype)) return cast(quotient, dtype);
  const Value remainder = total(rem(x, counts), rem(updates, divisors));
  return cast(quotient + remainder / counts - cast(rem(remainder, counts) < 0, wide), dtype);  // rounded down
}

Value scattered(const Call& call, Value x, Value indices, Value updates, std::int64_t axis) {
  const std::string reduction =
      call.has("reduction") ? call.choice("reduction", {"none", "add", "mul", "max", "min", "mean"}) : "none";
  if (reduction == "mean") return scattered_mean(x, indices, updates, axis);
  return scatter_along(x, indices, updates, axis, reduction == "none" ? "replace" : reduction);
}

/// The updates may cover only a corner of `x`, along the axes that are not indexed.
Value scattered_in_corner(const Call& call, Value x, Value indices, Value updates, std::int64_t axis) {
  for (std::int64_t other = 0; other < x.rank(); ++other) {
    const std::int64_t covered = updates.shape()[other];
    const std::int64_t rest = x.shape()[other] - covered;
    if (other == axis || rest == 0) continue;
    expect(rest > 0, "the updates {} reach past {}", updates.shape(), x.shape());
    const Value corner = scattered_in_corner(call, slice_axis(x, other, 0, covered), indices, updates, axis);
    return concat({corner, slice_axis(x, other, covered, rest)}, other);
  }
  return scattered(call, x, indices, updates, axis);
}

Value scattered_elements(const Call& call) {
  const Value x = call[0];
  const std::int64_t axis = call.axis(x.rank());
  expect(call[1].rank() == x.rank(), "cannot index {} by {}", x.shape(), call[1].shape());
  expect(call[2].shape() == call[1].shape(), "the updates are {}, but the indices are {}", call[2].shape(),
         call[1].shape());
  return scattered_in_corner(call, x, checked_indices(call[1], x.shape()[axis]), call[2], axis);
}

/// This is how exporters write an assignment to a slice.
Value scattered_nd(const Call& call) {
  const auto [table, rows, picked_shape] = TupleIndexing(call[0], call[1], 0);
  expect(call[2].shape() == picked_shape, "the updates are {}, but the indices pick {}", call[2].shape(), picked_shape);
  const Value updates = reshape(call[2], concatenated(rows.shape(), {table.shape().back()}));
  return reshape(scattered(call, table, with_axis(rows, 2), updates, 1), call[0].shape());
}

/// Each column holds one window of the image.
Value columns_to_image(const Call& call) {
  const Value x = is_float(call[0].dtype()) ? widen(call[0]) : cast(call[0], DType::Float64);
  const Shape image = call.known(1).to_vector<std::int64_t>();
  const Ints size = call.known(2).to_vector<std::int64_t>();
  const std::int64_t taps = element_count(size);
  expect(x.rank() == 3 && taps > 0 && x.shape()[1] % taps == 0, "{} does not hold blocks of {}", x.shape(), size);
  const Shape shape = concatenated({x.shape()[0]}, image, {x.shape()[1] / taps});
  const Window window = window_over(call, size, shape);
  const Shape places = window.places(shape);
  expect(element_count(places) == x.shape()[2], "an image of {} has {} blocks, but {} are given", image,
         element_count(places), x.shape()[2]);
  const Value blocks = transpose(reshape(x, {shape[0], shape.back(), taps, x.shape()[2]}), {0, 3, 2, 1});
  const Value sums =
      overlap_add(reshape(blocks, concatenated({shape[0]}, places, size, {shape.back()})), window, shape);
  return channels_second(cast(sums, call[0].dtype()));
}

}  // namespace

void add_scattering(OperatorRegistry& ops) {
  const std::vector<InputRule> inputs{{"data", kAny}, setting("indices", kIndices), {"updates", like(0)}};
  const AttributeRule axis{"axis", 0};
  const AttributeRule reduction{"reduction", "none"};
  const std::string note = "Of several updates that replace one element, the last wins.";
  ops.add("Scatter", since(9), {.inputs = inputs, .attributes = {axis}, .note = note}, scattered_elements);
  ops.add("ScatterElements", since(11), {.inputs = inputs, .attributes = {axis, reduction}, .note = note},
          scattered_elements);
  ops.add("ScatterND", since(11), {.inputs = inputs, .attributes = {reduction}, .note = note}, scattered_nd);
  ops.add("Col2Im", since(18),
          {{{"input", kNumbers | kBool}, setting("image_shape"), setting("block_shape")}, window_attributes({})},
          columns_to_image);
}

}  // namespace intaglio
