// Operators that read an image at positions that another tensor gives.
#include "import/ops/sampling.h"

namespace intaglio {
namespace {

/// Keys' cubic convolution.
Taps cubic_taps(Value position) {
  constexpr double kA = -0.75;
  const auto inner = [](Value distance) { return ((kA + 2) * distance - (kA + 3)) * square(distance) + 1; };
  const auto outer = [](Value distance) { return kA * (distance - 1) * square(distance - 2); };
  const Value fraction = position - floor(position);
  return {floor(position) + (iota(position.graph(), position.dtype(), {4}, 0) - 1),
          concat({outer(1 + fraction), inner(fraction), inner(1 - fraction), outer(2 - fraction)}, 2)};
}

/// Mirrors pixels at `low` and `low + span`, as often as it takes.
Value reflected(Value pixels, double low, double span) {
  if (span == 0) return full_like(pixels, 0);
  const Value phase = rem(abs(pixels - low), 2 * span);
  return minimum(phase, 2 * span - phase) + low;
}

/// `coordinate` runs from -1 to 1 over an axis of `size` pixels.
Taps grid_taps(const Call& call, Value coordinate, std::int64_t size) {
  const std::string& mode = call.choice("mode", {"nearest", "linear", "cubic", "bilinear", "bicubic"});
  const std::string& padding = call.choice("padding_mode", {"zeros", "border", "reflection"});
  const double low = call.flag("align_corners") ? 0 : -0.5;
  const auto span = static_cast<double>(call.flag("align_corners") ? size - 1 : size);
  const Value position = (coordinate + 1) * (span / 2) + low;
  Taps taps = mode == "nearest"         ? nearest_tap(position)
              : mode.ends_with("cubic") ? cubic_taps(position)
                                        : linear_taps(padding == "border" ? clamped(position, size) : position);
  if (padding == "border") taps.pixels = clamped(taps.pixels, size);
  if (padding == "reflection") taps.pixels = reflected(taps.pixels, low, span);
  return taps;
}

Value grid_sampled(const Call& call) {
  const Shape& shape = call[1].shape();
  const std::int64_t rank = call[0].rank() - 2;
  expect(rank > 0 && call[1].rank() == rank + 2 && shape[0] == call[0].shape()[0] && shape.back() == rank,
         "a grid of shape {} does not fit {}", shape, call[0].shape());
  const DType dtype = is_float(call[0].dtype()) ? widen(call[0]).dtype() : DType::Float64;
  const Value image = cast(channels_last(call[0]), dtype);
  const Shape places = between(shape, 1, rank + 1);
  const Value grid = reshape(cast(call[1], dtype), {shape[0], element_count(places), rank});
  std::vector<Taps> axes;
  for (std::int64_t axis = 0; axis < rank; ++axis) {
    axes.push_back(grid_taps(call, slice_axis(grid, 2, rank - 1 - axis, 1), image.shape()[axis + 1]));
  }
  const Value samples = cast(sum(weighted_pixels(image, axes), {2}), call[0].dtype());
  return channels_second(reshape(samples, concatenated({shape[0]}, places, {image.shape().back()})));
}

Value affine_grid(const Call& call) {
  const Value theta = widen(call[0]);
  const Shape size = call.known(1).to_vector<std::int64_t>();
  const std::int64_t rank = std::ssize(size) - 2;
  expect(rank > 0 && theta.shape() == Shape{size[0], rank, rank + 1}, "a theta of shape {} does not fit the size {}",
         theta.shape(), size);
  const Shape places = between(size, 2, rank + 2);
  const std::int64_t points = element_count(places);
  Values coordinates;
  for (std::int64_t axis = rank - 1; axis >= 0; --axis) {
    const auto last = static_cast<double>(places[axis] - 1);
    const double span = call.flag("align_corners") ? std::max(last, 1.0) : last + 1;
    const Value line = (iota(call.graph(), theta.dtype(), places, axis) * 2 - last) / span;
    coordinates.push_back(reshape(broadcast(line, places), {points, 1}));
  }
  coordinates.push_back(full_like(coordinates[0], 1));
  const Value grid = matmul(concat(coordinates, 1), theta, "pk,nak->npa");
  return reshape(cast(grid, call[0].dtype()), concatenated({size[0]}, places, {rank}));
}

/// What each tap of each window reads, once it is moved and masked: [batch, places, taps, channels].
Value deformed_windows(Value x, const Window& window, Value offsets, Value mask, std::int64_t groups) {
  const std::int64_t rank = window.rank();
  const std::int64_t batch = x.shape()[0];
  const std::int64_t channels = x.shape().back();
  const Shape places = window.places(x.shape());
  const std::int64_t taps = element_count(window.size);
  const std::int64_t count = element_count(places);
  expect(groups > 0 && channels % groups == 0, "cannot divide {} channels into {} offset groups", channels, groups);
  const Shape each = concatenated({batch, element_count({groups, taps, rank})}, places);
  expect(offsets.shape() == each, "the offsets are {}, but they must be {}", offsets.shape(), each);

  // Each group of channels is an image of its own.
  const Shape pixels = between(x.shape(), 1, rank + 1);
  const Value images = move_axis(reshape(x, concatenated({batch}, pixels, {groups, channels / groups})), rank + 1, 1);
  const Shape points{batch * groups, taps * count, 1};
  const Shape grid = concatenated(window.size, places);
  const Value shifts = reshape(widen(offsets), concatenated({points[0]}, window.size, {rank}, places));
  std::vector<Taps> axes;
  for (std::int64_t axis = 0; axis < rank; ++axis) {
    const Value regular = iota(x.graph(), x.dtype(), grid, axis) * static_cast<double>(window.dilations[axis]) +
                          iota(x.graph(), x.dtype(), grid, rank + axis) * static_cast<double>(window.strides[axis]) -
                          static_cast<double>(window.before[axis]);
    const Value shift = without_axis(slice_axis(shifts, rank + 1, axis, 1), rank + 1);
    axes.push_back(linear_taps(reshape(regular + shift, points)));
  }
  if (mask) {
    const Shape fitting = concatenated({batch, groups * taps}, places);
    expect(mask.shape() == fitting, "the mask is {}, but it must be {}", mask.shape(), fitting);
    axes[0].weights = axes[0].weights * reshape(widen(mask), points);
  }
  const Value terms = weighted_pixels(reshape(images, concatenated({points[0]}, pixels, {channels / groups})), axes);
  const Value samples = reshape(sum(terms, {2}), {batch, groups, taps, count, channels / groups});
  return reshape(transpose(samples, {0, 3, 2, 1, 4}), {batch, count, taps, channels});
}

Value deformed_convolution(const Call& call) {
  const Value x = widen(channels_last(call[0]));
  const Shape& filter = call[1].shape();
  const std::int64_t groups = call.integer("group");
  expect(x.rank() > 2 && call[1].rank() == x.rank() && groups > 0 && filter[0] % groups == 0 &&
             element_count({filter[1], groups}) == x.shape().back(),
         "cannot convolve {} with a filter of shape {} in {} groups", call[0].shape(), filter, groups);
  const Window window = window_over(call, between(filter, 2, x.rank()), x.shape());
  expect(!call.has("kernel_shape") || call.ints("kernel_shape") == window.size,
         "the kernel_shape does not match a filter of shape {}", filter);
  expect(!call[3] || call[3].shape() == Shape{filter[0]}, "the bias does not fit {} channels", filter[0]);

  const Value patches = deformed_windows(x, window, call[2], call[4], call.integer("offset_group"));
  const Value products =
      matmul(reshape(patches, concatenated(between(patches.shape(), 0, 3), {groups, filter[1]})),
             reshape(widen(call[1]), {groups, filter[0] / groups, filter[1], patches.shape()[2]}), "nptgc,goct->npgo");
  const Value y = reshape(products, concatenated({x.shape()[0]}, window.places(x.shape()), {filter[0]}));
  return channels_second(cast(call[3] ? y + widen(call[3]) : y, call[0].dtype()));
}

}  // namespace

Taps nearest_tap(Value position) { return {apply(op::Round, {position}), full_like(position, 1)}; }

Taps linear_taps(Value position) {
  const Value fraction = position - floor(position);
  const Value step = iota(position.graph(), position.dtype(), {2}, 0);
  return {floor(position) + step, select(equal(step, 0), 1 - fraction, fraction)};
}

Value clamped(Value position, std::int64_t size) {
  const auto last = static_cast<double>(size - 1);
  return select(position >= last, last, select(position > 0, position, 0));
}

Value weighted_pixels(Value image, const std::vector<Taps>& axes) {
  const Shape points = between(axes[0].pixels.shape(), 0, 2);
  const std::int64_t channels = image.shape().back();
  const std::int64_t pixels = element_count(between(image.shape(), 1, image.rank() - 1));
  Graph& graph = image.graph();
  if (pixels == 0) return graph.full({image.dtype(), concatenated(points, {1, channels})}, 0);

  // Every tap so far is paired with every tap of the next axis.
  const auto paired = [&](const Op& op, Value before, Value next) {
    const Value pairs = elementwise(op, with_axis(before, 3), with_axis(next, 2));
    return reshape(pairs, concatenated(points, {before.shape()[2] * next.shape()[2]}));
  };
  Value rows = graph.full({DType::Int64, concatenated(points, {1})}, 0);
  Value weights = graph.full({image.dtype(), rows.shape()}, 1);
  Value inside = graph.full({DType::Bool, rows.shape()}, 1);
  for (std::size_t axis = 0; axis < axes.size(); ++axis) {
    const auto size = static_cast<double>(image.shape()[axis + 1]);
    const Value within = (axes[axis].pixels >= 0) & (axes[axis].pixels < size);
    rows = paired(op::Add, rows * size, cast(select(within, axes[axis].pixels, 0), DType::Int64));
    weights = paired(op::Mul, weights, select(within, axes[axis].weights, 0));
    inside = paired(op::BitAnd, inside, within);
  }
  const Value read =
      gather(reshape(image, {points[0], pixels, channels}), reshape(rows, {points[0], points[1] * rows.shape()[2]}));
  // A weight of zero would not hide an infinite pixel.
  return select(with_axis(inside, 3), reshape(read, concatenated(rows.shape(), {channels})), 0) * with_axis(weights, 3);
}

void add_sampling(OperatorRegistry& ops) {
  ops.add("GridSample", since(16),
          {{{"X", kNumbers | kBool}, {"grid", kFloats}},
           {{"mode", "linear"}, {"padding_mode", "zeros"}, {"align_corners", 0}}},
          grid_sampled);
  ops.add("AffineGrid", since(20), {{{"theta", kFloats}, setting("size")}, {{"align_corners", 0}}}, affine_grid);
  ops.add("DeformConv", since(19),
          {{{"X", kFloats},
            {"W", like(0)},
            {"offset", like(0)},
            {"B", like(0), Arity::Optional},
            {"mask", like(0), Arity::Optional}},
           window_attributes({allowed("kernel_shape", Ints()), {"group", 1}, {"offset_group", 1}})},
          deformed_convolution);
}

}  // namespace intaglio
