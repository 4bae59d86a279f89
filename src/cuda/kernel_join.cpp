#include "cuda/kernel_join.h"

#include <bit>

#include "ir/op.h"

namespace intaglio::cuda {
namespace {

constexpr std::size_t kMostJoinedInstructions = 192;
constexpr std::size_t kMostJoinedInputs = 32;

bool needs_own_shape(const Region::Instruction& instruction) {
  return is_reduction(instruction) || instruction.op == &op::Parameter;
}

/// The shape whose axes divide those of both, with none of size 1.
std::optional<Shape> common_shape(const Shape& a, const Shape& b) {
  Ints ends{1};
  for (const Shape* shape : {&a, &b}) {
    std::int64_t product = 1;
    for (const std::int64_t size : *shape) ends.push_back(product *= size);
  }
  std::ranges::sort(ends);
  Shape shape;
  for (std::size_t i = 1; i < ends.size(); ++i) {
    if (ends[i] % ends[i - 1] != 0) return {};
    if (ends[i] != ends[i - 1]) shape.push_back(ends[i] / ends[i - 1]);
  }
  return shape.size() <= limits::kRank ? std::optional(shape) : std::nullopt;
}

/// The same region over a shape whose axes divide its own.
Step refined(Step step, const Shape& shape) {
  const auto refine = [&](Axes coarse) {
    Axes fine = 0;
    for (std::size_t axis = 0, next = 0; axis < step.region.shape.size(); ++axis) {
      for (std::int64_t left = step.region.shape[axis]; left > 1; left /= shape[next++]) {
        fine |= Axes{has_axis(coarse, axis) ? 1U : 0U} << next;
      }
    }
    return fine;
  };
  for (auto* accesses : {&step.inputs, &step.outputs}) {
    for (Access& access : *accesses) {
      const Axes lacking = refine(axes_lacking(access.layout.shape, step.region.shape));
      access.layout = *access.layout.reshaped(reduced_along(shape, lacking));
    }
  }
  for (Region::Instruction& instruction : step.region.code) {
    if (is_reduction(instruction) || instruction.op == &op::Parameter) {
      instruction.number = static_cast<double>(refine(axes_of(instruction)));
    }
  }
  step.region.shape = shape;
  return step;
}

/// An element-wise region over the totals of another, as part of that one.
std::optional<Step> over_totals(Step step, const Shape& shape, Axes axes) {
  if (std::ranges::any_of(step.region.code, needs_own_shape)) return {};
  for (auto* accesses : {&step.inputs, &step.outputs}) {
    for (Access& access : *accesses) {
      const std::optional<Layout> layout =
          access.layout.shape == step.region.shape ? access.layout.reshaped(reduced_along(shape, axes)) : std::nullopt;
      if (!layout) return {};
      access.layout = *layout;
    }
  }
  step.region.shape = shape;
  return step;
}

bool have_same_places(const Layout& a, const Layout& b) {
  const auto stride = [](const Layout& layout, std::size_t axis) {
    return layout.shape[axis] == 1 ? 0 : layout.strides[axis];
  };
  for (std::size_t axis = 0; axis < a.shape.size(); ++axis) {
    if (stride(a, axis) != stride(b, axis)) return false;
  }
  return a.offset == b.offset;
}

/// The axes of the totals that go back into the elements, or 0. All axes, if there are several such sets.
Axes axes_fed_back(const Step& step) {
  const Shape& shape = step.region.shape;
  std::vector<Axes> lacking;
  Axes found = 0;
  const auto feed = [&](Axes axes) { found = axes == 0 || axes == found ? found : found == 0 ? axes : ~Axes{0}; };
  for (const Region::Instruction& instruction : step.region.code) {
    Axes axes = 0;
    if (instruction.op == &op::Input) axes = axes_lacking(step.inputs[instruction.operands[0]].layout.shape, shape);
    for (const int operand : operands_of(instruction)) {
      axes = axes == 0 || lacking[operand] == axes ? lacking[operand] : lacking[operand] == 0 ? axes : ~Axes{0};
    }
    if (is_reduction(instruction)) feed(std::exchange(axes, axes_of(instruction)));
    lacking.push_back(axes);
  }
  for (std::size_t i = 0; i < step.outputs.size(); ++i) {
    const Axes axes = lacking[step.region.results[i]];
    if (axes != axes_lacking(step.outputs[i].layout.shape, shape)) feed(axes);
  }
  return found;
}

/// A block takes a row through all its passes. So there must be rows enough, and they must lie along memory.
bool suits_passes(const Step& step, Axes axes) {
  constexpr std::int64_t kLongestLoneRow = 1 << 16;
  constexpr std::int64_t kEnoughRows = 128;
  const Shape& shape = step.region.shape;
  const std::int64_t rows = element_count(reduced_along(shape, axes));
  const auto lies_along = [](const Access& access) {
    return access.layout.shape.back() == 1 || access.layout.strides.back() == 0 || access.layout.strides.back() == 1;
  };
  return are_rows(axes, shape) && (rows >= kEnoughRows || element_count(shape) / rows <= kLongestLoneRow) &&
         std::ranges::all_of(step.inputs, lies_along);
}

bool is_one_good_kernel(const Step& step) {
  const std::vector<Axes> sets = reduced_axes(step);
  const std::optional<Axes> rows = sets.size() == 1 ? sets[0] : rows_with_columns(sets, step.region.shape);
  const Axes fed_back = axes_fed_back(step);
  if (fed_back != 0) return fed_back == rows && suits_passes(step, fed_back);
  return sets.empty() || rows || (sets.size() == 2 && nested_axes(sets, step.region.shape));
}

/// For two regions over one shape.
std::optional<Step> in_sequence(const Step& first, const Step& second) {
  RegionBuilder builder(first.region.shape);
  std::vector<int> of_first(first.region.code.size(), kNone);
  std::vector<int> of_second(second.region.code.size(), kNone);
  for (std::size_t i = 0; i < first.outputs.size(); ++i) {
    builder.write(builder.copy(first, first.region.results[i], of_first), first.outputs[i]);
  }
  for (std::size_t value = 0; value < of_second.size(); ++value) {
    if (second.region.code[value].op != &op::Input) continue;
    const Access& read = second.inputs[second.region.code[value].operands[0]];
    const auto written = std::ranges::find(first.outputs, read.buffer, &Access::buffer);
    if (written == first.outputs.end()) continue;
    if (read.dtype != written->dtype || !have_same_places(read.layout, written->layout)) return {};
    of_second[value] = of_first[first.region.results[written - first.outputs.begin()]];
  }
  for (std::size_t i = 0; i < second.outputs.size(); ++i) {
    builder.write(builder.copy(second, second.region.results[i], of_second), second.outputs[i]);
  }
  Step both = std::move(builder).finish();
  both.origins = origins_of(first, second);
  return is_one_good_kernel(both) ? std::optional(std::move(both)) : std::nullopt;
}

/// What `view` would pick from a dense copy of `source`, picked from the source itself.
std::optional<Layout> seen_through(const Layout& source, const Layout& view) {
  if (source.is_dense()) return Layout{view.shape, view.strides, source.offset + view.offset};
  Ints order = range(std::ssize(view.shape));
  std::erase_if(order, [&](std::int64_t axis) { return view.shape[axis] == 1 || view.strides[axis] == 0; });
  std::ranges::sort(order, std::greater(), [&](std::int64_t axis) { return view.strides[axis]; });
  const Layout sorted{permuted(view.shape, order), permuted(view.strides, order)};
  if (!sorted.is_dense() || element_count(sorted.shape) != element_count(source.shape)) return {};
  const std::optional<Layout> reshaped = source.reshaped(sorted.shape);
  if (!reshaped) return {};
  Layout result{view.shape, Ints(view.shape.size()), source.offset};
  for (std::size_t i = 0; i < order.size(); ++i) result.strides[order[i]] = reshaped->strides[i];
  return result;
}

}  // namespace

bool fits_a_kernel(const Step& first, const Step& second) {
  return first.region.code.size() + second.region.code.size() <= kMostJoinedInstructions &&
         first.inputs.size() + second.inputs.size() <= kMostJoinedInputs;
}

std::vector<const Origin*> origins_of(const Step& first, const Step& second) {
  std::vector<const Origin*> origins = first.origins;
  std::ranges::copy_if(second.origins, std::back_inserter(origins),
                       [&](const Origin* each) { return !contains(origins, each); });
  return origins;
}

bool reads_buffer(const Step& step, int buffer) {
  return std::ranges::find(step.inputs, buffer, &Access::buffer) != step.inputs.end();
}

bool is_broadcast(const Access& access, const Shape& shape) {
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] > 1 && (access.layout.shape[axis] == 1 || access.layout.strides[axis] == 0)) return true;
  }
  return false;
}

std::optional<Step> with_chain(const Step& chain, const Step& reader) {
  if (std::ranges::any_of(chain.region.code, needs_own_shape) || !fits_a_kernel(chain, reader)) return {};
  RegionBuilder builder(reader.region.shape);
  std::vector<int> copies(reader.region.code.size(), kNone);
  for (std::size_t value = 0; value < copies.size(); ++value) {
    if (reader.region.code[value].op != &op::Input) continue;
    const Access& read = reader.inputs[reader.region.code[value].operands[0]];
    if (read.buffer != chain.outputs[0].buffer) continue;
    Step viewed = chain;
    for (Access& input : viewed.inputs) {
      std::optional<Layout> layout = seen_through(input.layout, read.layout);
      if (!layout) return {};
      input.layout = std::move(*layout);
    }
    std::vector<int> own(chain.region.code.size(), kNone);
    copies[value] = builder.copy(viewed, chain.region.results[0], own);
  }
  for (std::size_t i = 0; i < reader.outputs.size(); ++i) {
    builder.write(builder.copy(reader, reader.region.results[i], copies), reader.outputs[i]);
  }
  Step result = std::move(builder).finish();
  result.origins = origins_of(chain, reader);
  return result;
}

std::optional<Step> joined_regions(const Step& first, const Step& second) {
  const Shape& shape = first.region.shape;
  const std::int64_t count = element_count(second.region.shape);
  if (count == 0 || element_count(shape) == 0 || !fits_a_kernel(first, second)) return {};
  if (count == element_count(shape)) {
    const std::optional<Shape> common = common_shape(shape, second.region.shape);
    return common ? in_sequence(refined(first, *common), refined(second, *common)) : std::nullopt;
  }
  for (const Access& output : first.outputs) {
    if (element_count(output.layout.shape) != count ||
        std::ranges::find(second.inputs, output.buffer, &Access::buffer) == second.inputs.end()) {
      continue;
    }
    const std::optional<Step> small = over_totals(second, shape, axes_lacking(output.layout.shape, shape));
    return small ? in_sequence(first, *small) : std::nullopt;
  }
  return {};
}

}  // namespace intaglio::cuda
