// Operators that choose elements by their values. The host finds the indices, and gathering them gives the gradient.
#include "import/ops/indexing.h"

namespace intaglio {
namespace {

using Keys = std::vector<std::uint64_t>;

/// Numbers that compare as the elements do, whatever their type. Both zeros are equal, and so are all NaNs.
Keys sort_keys(const Tensor& x) {
  constexpr std::uint64_t kSign = std::uint64_t{1} << 63U;
  if (x.dtype() == DType::UInt64) return x.to_vector<std::uint64_t>();
  Keys keys(x.size());
  if (x.dtype() == DType::String) {
    const Names strings = x.to_strings();
    Names sorted = strings;
    std::ranges::sort(sorted);
    std::ranges::transform(strings, keys.begin(), [&](const std::string& string) {
      return std::ranges::lower_bound(sorted, string) - sorted.begin();
    });
  } else if (x.dtype() == DType::Int64) {
    std::ranges::transform(x.values<std::int64_t>(), keys.begin(), [](std::uint64_t bits) { return bits ^ kSign; });
  } else {
    const Tensor reals = x.cast(DType::Float64);
    std::ranges::transform(reals.values<double>(), keys.begin(), [](double real) {
      const auto magnitude = std::bit_cast<std::uint64_t>(std::abs(real));
      return std::isnan(real) ? UINT64_MAX : real < 0 ? kSign - magnitude : kSign + magnitude;
    });
  }
  return keys;
}

Tensor list_of(const Ints& ints) { return {{std::ssize(ints)}, ints}; }

Values top_k(const Call& call) {
  const Value x = call[0];
  const std::int64_t axis = call.axis(x.rank());
  const std::int64_t k = call[1] ? call.known(1).item<std::int64_t>() : call.integer("k");
  expect(k >= 0 && k <= x.shape()[axis], "k is {}, but axis {} of {} has {} elements", k, axis, x.shape(),
         x.shape()[axis]);
  const Value indices = ranking(x, axis, k, call.flag("largest"));
  return {take_along(x, indices, axis), indices};
}

/// Where the elements are neither zero nor the empty string.
Ints true_positions(const Tensor& x) {
  const bool has_strings = x.dtype() == DType::String;
  const Tensor flags = has_strings ? x : x.cast(DType::Bool);
  Ints positions;
  for (std::int64_t i = 0; i < x.size(); ++i) {
    if (has_strings ? !x.string(i).empty() : flags.data()[i] != std::byte{0}) positions.push_back(i);
  }
  return positions;
}

Tensors nonzero_coordinates(const Tensors& in) {
  const Shape& shape = in[0].shape();
  const Ints positions = true_positions(in[0]);
  Ints coordinates;
  for (std::int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    const std::int64_t stride = element_count(Shape(shape.begin() + axis + 1, shape.end()));
    for (const std::int64_t position : positions) coordinates.push_back(position / stride % shape[axis]);
  }
  return {Tensor({std::ssize(shape), std::ssize(positions)}, coordinates)};
}

/// The input and its axis. Without the attribute, that is the one axis of the flattened input.
std::pair<Value, std::int64_t> along_optional_axis(const Call& call) {
  if (call.has("axis")) return {call[0], call.axis(call[0].rank())};
  return {reshape(call[0], {call[0].size()}), 0};
}

Value compressed(const Call& call) {
  const auto [x, axis] = along_optional_axis(call);
  const std::int64_t length = call[1].size();
  const Value condition = slice_axis(reshape(call[1], {length}), 0, 0, std::min(length, x.shape()[axis]));
  const Values kept =
      call.computed({condition}, [](const Tensors& in) { return Tensors{list_of(true_positions(in[0]))}; });
  return take(x, kept[0], axis);
}

/// The first of each group of equal rows, the group of each row, and the size of each group.
Tensors equal_rows(const Tensor& rows, bool sorted) {
  const Keys keys = sort_keys(rows);
  const std::int64_t count = rows.shape()[0];
  const std::int64_t width = count == 0 ? 0 : rows.size() / count;
  const auto row = [&](std::int64_t i) { return std::span(keys).subspan(i * width, width); };
  Ints order = range(count);
  std::ranges::sort(order, [&](std::int64_t a, std::int64_t b) {
    const auto [left, right] = std::ranges::mismatch(row(a), row(b));
    return left == row(a).end() ? a < b : *left < *right;
  });

  Ints firsts;
  Ints groups(count);
  for (const std::int64_t i : order) {
    if (firsts.empty() || !std::ranges::equal(row(i), row(firsts.back()))) firsts.push_back(i);
    groups[i] = firsts.back();
  }
  if (!sorted) std::ranges::sort(firsts);
  // So far a group is known by its first row. Now it gets its number.
  Ints numbers(count);
  for (std::int64_t number = 0; number < std::ssize(firsts); ++number) numbers[firsts[number]] = number;
  Ints sizes(firsts.size());
  for (std::int64_t& group : groups) {
    group = numbers[group];
    ++sizes[group];
  }
  return {list_of(firsts), list_of(groups), list_of(sizes)};
}

Values unique(const Call& call) {
  const auto [x, axis] = along_optional_axis(call);
  const Values found = call.computed(
      {move_axis(x, axis, 0)}, [sorted = call.flag("sorted")](const Tensors& in) { return equal_rows(in[0], sorted); });
  return {take(x, found[0], axis), found[0], found[1], found[2]};
}

Value reversed_sequences(const Call& call) {
  const std::int64_t batch_axis = call.integer("batch_axis");
  expect(call[0].rank() >= 2 && (batch_axis == 0 || batch_axis == 1) && call.integer("time_axis") == 1 - batch_axis,
         "the batch_axis and the time_axis must be the first two axes of {}", call[0].shape());
  const Value x = move_axis(call[0], batch_axis, 0);
  const Shape table = around(x.shape(), 1);
  expect(call[1].shape() == Shape{table[0]}, "lengths of shape {} do not fit a batch of {}", call[1].shape(), table[0]);
  const Value lengths = with_axis(checked_range(call[1], table[1], "length"), 1);
  const Value time = iota(call.graph(), DType::Int64, {1, table[1]}, 1);
  const Value reversed = gather(reshape(x, table), select(time < lengths, lengths - 1 - time, time));
  return move_axis(reshape(reversed, x.shape()), 0, batch_axis);
}

Value cropped_or_padded(const Call& call) {
  const Value x = call[0];
  const Shape sizes = call.known(1).to_vector<std::int64_t>();
  const Ints axes = call.has("axes") ? axes_within(call.ints("axes"), x.rank()) : range(x.rank());
  expect(sizes.size() == axes.size(), "the shape {} does not fit the axes {}", sizes, axes);
  Ints before(x.rank());
  Ints after(x.rank());
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const std::int64_t growth = element_count({sizes[i]}) - x.shape()[axes[i]];
    before[axes[i]] = growth / 2;
    after[axes[i]] = growth - (growth / 2);
  }
  return copy(pad_or_crop(x, scalar_like(x, 0), before, after));
}

}  // namespace

Value ranking(Value x, std::int64_t axis, std::int64_t count, bool descending) {
  const Value lines = move_axis(x, axis, x.rank() - 1);
  const Type type{DType::Int64, concatenated(between(lines.shape(), 0, x.rank() - 1), {count})};
  const auto run = [=](const Tensors& in) {
    const Keys keys = sort_keys(in[0]);
    Tensor result = Tensor::empty(type);
    std::int64_t* next = result.values<std::int64_t>().data();
    std::vector<std::pair<std::uint64_t, std::int64_t>> line(in[0].shape().back());
    for (auto key = keys.begin(); key != keys.end();) {
      for (std::int64_t i = 0; i < std::ssize(line); ++i, ++key) line[i] = {descending ? ~*key : *key, i};
      const auto end = line.begin() + count;
      std::nth_element(line.begin(), end, line.end());
      std::sort(line.begin(), end);
      next = std::transform(line.begin(), end, next, [](const auto& entry) { return entry.second; });
    }
    return Tensors{result};
  };
  const HostKernel kernel{.name = descending ? "greatest_first" : "least_first", .types = {type}, .run = run};
  return move_axis(on_host(kernel, {lines})[0], x.rank() - 1, axis);
}

void add_selecting(OperatorRegistry& ops) {
  Definition top{.inputs = {{"X", kNumbers}},
                 .attributes = {{"axis", -1}, {"largest", 1}, {"sorted", 1}, required("k", 0)},
                 .outputs = 2,
                 .note = "The results are always sorted, and NaN is the greatest."};
  ops.add("TopK", since(1), top, top_k);
  top.inputs.push_back(setting("K"));
  top.attributes.pop_back();
  ops.add("TopK", since(10), top, top_k);

  ops.add("NonZero", since(9), {.inputs = {{"X", kAny}}, .result = kInt64},
          [](const Call& call) { return call.computed({call[0]}, nonzero_coordinates); });
  ops.add("Compress", since(9), {{{"input", kAny}, setting("condition", kBool)}, {allowed("axis", 0)}}, compressed);
  ops.add("Unique", since(11),
          {.inputs = {{"X", kAny}},
           .attributes = {allowed("axis", 0), {"sorted", 1}},
           .outputs = 4,
           .note = "All NaNs count as equal. The gradient goes to a value's first occurrence."},
          unique);
  ops.add("ReverseSequence", since(10),
          {{{"input", kAny}, setting("sequence_lens")}, {{"batch_axis", 1}, {"time_axis", 0}}}, reversed_sequences);
  ops.add("CenterCropPad", since(18), {{{"input_data", kAny}, setting("shape", kIndices)}, {allowed("axes", Ints())}},
          cropped_or_padded);
}

}  // namespace intaglio
