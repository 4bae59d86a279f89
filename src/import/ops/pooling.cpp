#include "import/ops/families.h"

namespace intaglio {
namespace {

/// A channels-last input and its window. `ceil_mode` shows as more padding in `window` than in `declared`.
struct Pooling {
  explicit Pooling(const Call& call)
      : x(channels_last(call[0])), declared(window_over(call, call.ints("kernel_shape"), x.shape())), window(declared) {
    if (!call.flag("ceil_mode") || call.attributes().string("auto_pad") != "NOTSET") return;
    for (std::int64_t axis = 0; axis < window.rank(); ++axis) {
      const std::int64_t stride = window.strides[axis];
      const std::int64_t inside = x.shape()[axis + 1] + window.before[axis];
      std::int64_t last_start =
          std::max<std::int64_t>(inside + window.after[axis] - window.span(axis) + stride - 1, 0) / stride * stride;
      if (last_start >= inside) last_start -= stride;  // no window starts in the padding at the end
      window.after[axis] = last_start + window.span(axis) - inside;
    }
  }

  Ints tap_axes() const { return range(window.rank() + 1, (2 * window.rank()) + 1); }

  /// Drops the taps' axes from a reduction of windows.
  Value merged(Value reduced) const {
    return reshape(reduced, concatenated(between(reduced.shape(), 0, window.rank() + 1), {reduced.shape().back()}));
  }

  Value window_sums(Value values, const Window& over) const {
    return merged(sum(windows(values, over, scalar_like(values, 0)), tap_axes()));
  }

  Value x;
  Window declared;
  Window window;
};

/// The position of each winner in the flattened input.
Value winning_positions(const Pooling& pool, Value taps, bool column_major) {
  const Window& window = pool.window;
  const Shape image = between(pool.x.shape(), 1, window.rank() + 1);
  const auto index_along = [&](std::int64_t axis) { return iota(taps.graph(), DType::Int64, taps.shape(), axis); };
  const auto count = [](const Shape& shape, std::int64_t from, std::int64_t to) {
    return static_cast<double>(element_count(between(shape, from, to)));
  };
  Value position = (index_along(0) * static_cast<double>(taps.shape().back()) + index_along(window.rank() + 1)) *
                   count(image, 0, window.rank());
  for (std::int64_t axis = 0; axis < window.rank(); ++axis) {
    const Value tap =
        rem(cast(taps, DType::Int64) / count(window.size, axis + 1, window.rank()), count(window.size, axis, axis + 1));
    const Value pixel = index_along(axis + 1) * static_cast<double>(window.strides[axis]) +
                        tap * static_cast<double>(window.dilations[axis]) - static_cast<double>(window.before[axis]);
    position = position + pixel * (column_major ? count(image, 0, axis) : count(image, axis + 1, window.rank()));
  }
  return position;
}

Values max_pooled(const Call& call) {
  const Pooling pool(call);
  const auto [y, taps] = max_pool(pool.x, pool.window);
  return {channels_second(y),
          call.wants(1) ? channels_second(winning_positions(pool, taps, call.flag("storage_order"))) : Value()};
}

Value average_pooled(const Call& call) {
  const Pooling pool(call);
  const Value x = widen(pool.x);
  // Each window is divided by its sum over an image of ones, which takes in the declared padding if that counts.
  Shape image = concatenated({1}, between(x.shape(), 1, x.rank() - 1), {1});
  Window counted = pool.window;
  for (std::int64_t axis = 0; call.flag("count_include_pad") && axis < counted.rank(); ++axis) {
    image[axis + 1] += pool.declared.before[axis] + pool.declared.after[axis];
    counted.before[axis] = 0;
    counted.after[axis] -= pool.declared.after[axis];
  }
  const Value share = 1 / pool.window_sums(call.graph().full({x.dtype(), image}, 1), counted);
  return channels_second(cast(pool.window_sums(x, pool.window) * share, pool.x.dtype()));
}

Value norm_pooled(const Call& call) {
  const Pooling pool(call);
  const Value x = widen(pool.x);
  const Value norms =
      p_norm(windows(x, pool.window, scalar_like(x, 0)), pool.tap_axes(), static_cast<double>(call.integer("p")));
  return channels_second(cast(pool.merged(norms), pool.x.dtype()));
}

/// The indices are positions in the flattened result, as MaxPool gave them.
Value unpooled(const Call& call) {
  const Value x = call[0];
  const Window window = window_over(call, call.ints("kernel_shape"), x.shape());
  expect(call[1].shape() == x.shape(), "the indices {} do not fit {}", call[1].shape(), x.shape());
  Shape shape = x.shape();
  for (std::int64_t axis = 0; axis < window.rank(); ++axis) {
    shape[axis + 2] =
        ((shape[axis + 2] - 1) * window.strides[axis]) + window.size[axis] - window.before[axis] - window.after[axis];
  }
  shape = call.known_ints(2).value_or(shape);
  const Value zeros = call.graph().full({x.dtype(), {1, element_count(shape), 1}}, 0);
  const Value positions = reshape(checked_indices(call[1], zeros.size()), {1, x.size()});
  return reshape(scatter(zeros, positions, reshape(x, {1, x.size(), 1}), "replace"), shape);
}

Ints spatial_axes(Value x) { return range(2, x.rank()); }

/// The gradient goes to the first of the greatest, as in MaxPool.
Value global_max(const Call& call) {
  const Value x = call[0];
  expect(x.rank() >= 2 && element_count(between(x.shape(), 2, x.rank())) > 0, "{} has no pixels to pool", x.shape());
  const Value flat = reshape(x, {x.shape()[0], x.shape()[1], element_count(between(x.shape(), 2, x.rank()))});
  return reshape(take_along(flat, index_of(flat, reduce_max(flat, {2}), 2), 2),
                 concatenated(between(x.shape(), 0, 2), Shape(x.rank() - 2, 1)));
}

}  // namespace

std::vector<AttributeRule> window_attributes(const std::vector<AttributeRule>& more) {
  std::vector<AttributeRule> rules{
      {"auto_pad", "NOTSET"}, {"strides", Ints()}, {"dilations", Ints()}, {"pads", Ints()}};
  rules.insert(rules.end(), more.begin(), more.end());
  return rules;
}

Window declared_window(const Call& call, const Ints& size) {
  const auto rank = std::ssize(size);
  const auto or_ones = [&](const char* name) { return call.ints(name).empty() ? Ints(rank, 1) : call.ints(name); };
  const bool has_pads = call.choice("auto_pad", {"NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"}) == "NOTSET" &&
                        !call.ints("pads").empty();
  const Ints pads = has_pads ? call.ints("pads") : Ints(2 * rank);
  expect(std::ssize(pads) == 2 * rank, "the pads {} do not fit a window of size {}", pads, size);
  return {size, or_ones("strides"), or_ones("dilations"), between(pads, 0, rank), between(pads, rank, 2 * rank)};
}

Window window_over(const Call& call, const Ints& size, const Shape& shape) {
  Window window = declared_window(call, size);
  window.check(shape);
  const std::string& auto_pad = call.attributes().string("auto_pad");
  for (std::int64_t axis = 0; auto_pad.starts_with("SAME") && axis < window.rank(); ++axis) {
    const std::int64_t last_start = (shape[axis + 1] - 1) / window.strides[axis] * window.strides[axis];
    const std::int64_t total = std::max<std::int64_t>(last_start + window.span(axis) - shape[axis + 1], 0);
    window.before[axis] = auto_pad == "SAME_UPPER" ? total / 2 : total - (total / 2);
    window.after[axis] = total - window.before[axis];
  }
  return window;
}

void add_pooling(OperatorRegistry& ops) {
  const auto pooling_attributes = [](const AttributeRule& own) {
    return window_attributes({required("kernel_shape", Ints()), {"ceil_mode", 0}, own});
  };
  const std::vector<InputRule> floats{{"X", kFloats}};
  ops.add("MaxPool", since(1),
          {.inputs = {{"X", kFloats | one_of(DType::Int8, DType::UInt8)}},
           .attributes = pooling_attributes({"storage_order", 0}),
           .outputs = 2},
          max_pooled);
  ops.add("MaxUnpool", since(9),
          {{floats[0], setting("I"), optional_setting("output_shape")},
           window_attributes({required("kernel_shape", Ints())})},
          unpooled);
  ops.add("AveragePool", since(1), {floats, pooling_attributes({"count_include_pad", 0})}, average_pooled);
  ops.add("LpPool", since(2), {floats, pooling_attributes({"p", 2})}, norm_pooled);
  ops.add("GlobalAveragePool", since(1), {floats},
          [](const Call& call) { return mean(call[0], spatial_axes(call[0])); });
  ops.add("GlobalMaxPool", since(1), {floats}, global_max);
  ops.add("GlobalLpPool", since(2), {floats, {{"p", 2}}}, [](const Call& call) {
    return cast(p_norm(widen(call[0]), spatial_axes(call[0]), static_cast<double>(call.integer("p"))), call[0].dtype());
  });
}

}  // namespace intaglio
