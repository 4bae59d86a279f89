// A region that makes parts of a concat writes them where they belong: an LSTM's gates, or a rotary embedding's halves.
// A plan has one output for each buffer, so the parts become outputs only when the kernel is generated.
#include <ranges>

#include "cuda/kernel_join.h"
#include "ir/op.h"

namespace intaglio::cuda {
namespace {

/// Where the first of `count` equal parts lies.
std::optional<Layout> first_part(Layout whole, std::size_t axis, std::int64_t count, const Shape& shape) {
  whole.shape[axis] /= count;
  return whole.reshaped(shape);
}

}  // namespace

std::optional<Step> with_concat(const Step& maker, const Step& concat) {
  const Shape& shape = maker.region.shape;
  const Access& whole = concat.outputs[0];
  const std::int64_t axis = concat.node->attributes.integer("axis");
  const auto is_of_its_size = [&](const Access& part) {
    return element_count(part.layout.shape) == element_count(shape);
  };
  if (concat.inputs.size() < 2 || element_count(shape) == 0 || !std::ranges::all_of(concat.inputs, is_of_its_size) ||
      std::ranges::any_of(maker.region.code, is_reduction) || !fits_a_kernel(maker, concat) ||
      !first_part(whole.layout, axis, std::ssize(concat.inputs), shape)) {
    return {};
  }

  RegionBuilder r(shape);
  std::vector<int> copies(maker.region.code.size(), kNone);
  const auto result = [&](std::size_t i) { return r.copy(maker, maker.region.results[i], copies); };
  for (std::size_t i = 0; i < maker.outputs.size(); ++i) r.write(result(i), maker.outputs[i]);
  int parts = kNone;
  for (const Access& part : concat.inputs | std::views::reverse) {
    const std::optional<Layout> layout = part.layout.reshaped(shape);
    const auto made = std::ranges::find(maker.outputs, part.buffer, &Access::buffer);
    const bool is_made = made != maker.outputs.end();
    if (!layout || (is_made && (!layout->is_dense() || made->layout.shape != shape || made->dtype != part.dtype))) {
      return {};
    }
    const int value =
        is_made ? result(made - maker.outputs.begin()) : r.read({part.buffer, part.dtype, *layout, part.priority});
    parts = r.add({&op::Concat, whole.dtype, {value, parts, kNone}, static_cast<double>(axis)});
  }
  r.write(parts, whole);
  Step both = std::move(r).finish();
  both.origins = origins_of(maker, concat);
  return both;
}

Step with_parts_as_outputs(const Step& step) {
  const auto& [shape, code, results] = step.region;
  Step apart{.region = {shape, code}, .inputs = step.inputs, .origins = step.origins};
  for (std::size_t i = 0; i < results.size(); ++i) {
    std::vector<int> values;
    for (int link = results[i]; link != kNone && code[link].op == &op::Concat; link = code[link].operands[1]) {
      values.push_back(code[link].operands[0]);
    }
    Access part = step.outputs[i];
    std::int64_t spacing = 0;
    if (values.empty()) {
      values = {results[i]};
    } else {
      const auto axis = static_cast<std::size_t>(code[results[i]].number);
      spacing = part.layout.strides[axis] * (part.layout.shape[axis] / std::ssize(values));
      part.layout = *first_part(part.layout, axis, std::ssize(values), shape);
    }
    for (const int value : values) {
      apart.region.results.push_back(value);
      apart.outputs.push_back(part);
      part.layout.offset += spacing;
    }
  }
  return apart;
}

}  // namespace intaglio::cuda
