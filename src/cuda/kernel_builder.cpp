// Makes regions: by hand, from other regions, and from the nodes that are regions at heart.
#include <bit>

#include "cuda/kernel_region.h"
#include "ir/fused.h"
#include "ir/op.h"

namespace intaglio::cuda {
namespace {

/// For a composite whose decomposition is element-wise, but for views of its operands.
Step elementwise_decomposition(const Step& step) {
  const Shape& shape = step.outputs[0].layout.shape;
  Graph graph;
  Values operands;
  for (const Value input : step.node->inputs) {
    operands.push_back(graph.input(std::to_string(operands.size()), {step.node->type().dtype, input.shape()}));
  }
  const Values results = decompose(graph.add(*step.node->op, operands, step.node->attributes));

  const auto access_to = [&](const auto& self, Value value) -> Access {
    if (value.is(op::Input)) return step.inputs[value.node().id];
    Access access = self(self, value.node()[0]);
    access.layout = *value.node().op->view(value.node(), access.layout);
    return access;
  };
  RegionBuilder region(shape);
  const auto value_of = [&](const auto& self, Value value) -> int {
    Value base = value;
    while (base.node().op->kind == Kind::View) base = base.node()[0];
    const Node& node = base.node();
    if (node.is(op::Full)) return region.number(base.dtype(), node.attributes.real("value"));
    if (node.is(op::Input)) {
      Access access = access_to(access_to, value);
      if (value.size() == 1) access.layout = {shape, Ints(shape.size()), access.layout.offset};
      return region.cast(region.read(access), base.dtype());
    }
    Region::Instruction instruction{node.op, base.dtype()};
    for (std::size_t i = 0; i < node.inputs.size(); ++i) instruction.operands[i] = self(self, node[i]);
    return region.add(instruction);
  };
  for (std::size_t i = 0; i < results.size(); ++i) region.write(value_of(value_of, results[i]), step.outputs[i]);
  return std::move(region).finish();
}

bool is_cross_entropy(const Node& node) { return node.is(op::CrossEntropy) || node.is(op::CrossEntropyGradient); }

/// Both directions find the peak and the sum alike, so they share that work if they are joined.
Step cross_entropy_region(const Step& step) {
  const Shape& shape = step.inputs[0].layout.shape;
  const Axes classes = axes_lacking({shape[0], 1}, shape);
  const DType dtype = step.node->type().dtype;
  const DType index = shape[1] <= std::numeric_limits<std::int32_t>::max() ? DType::Int32 : DType::Int64;
  RegionBuilder r(shape);
  const auto for_row = [&](Access access) {
    access.layout = {shape, {access.layout.strides[0], 0}, access.layout.offset};
    return r.read(access);
  };
  const int x = r.cast(r.read(step.inputs[0]), dtype);
  const int is_label = r.apply(op::Equal, r.position(index, classes), r.cast(for_row(step.inputs[1]), index));
  const int shifted = r.apply(op::Sub, x, r.reduce(op::ReduceMax, x, classes));
  const int weight = r.apply(op::Exp, shifted);
  const int total = r.reduce(op::ReduceSum, weight, classes);
  if (step.node->is(op::CrossEntropy)) {
    const int picked = r.reduce(op::ReduceSum, r.apply(op::Select, is_label, shifted, r.number(dtype, 0)), classes);
    r.write(r.apply(op::Sub, r.apply(op::Log, total), picked), step.outputs[0]);
  } else {
    const int share = r.apply(op::Mul, weight, r.apply(op::Div, r.number(dtype, 1), total));
    const int slope = r.apply(op::Sub, share, r.cast(is_label, dtype));
    r.write(r.apply(op::Mul, r.cast(for_row(step.inputs[2]), dtype), slope), step.outputs[0]);
  }
  return std::move(r).finish();
}

Step random_region(const Step& step) {
  const Attributes& attributes = step.node->attributes;
  const Shape& shape = step.outputs[0].layout.shape;
  RegionBuilder r(shape);
  // An instruction's number cannot hold 64 bits.
  const auto integer = [&](std::uint64_t bits) {
    const auto half = [&](std::uint64_t value) { return r.number(DType::UInt64, static_cast<double>(value)); };
    return r.apply(op::BitOr, r.apply(op::Mul, half(bits >> 32U), half(std::uint64_t{1} << 32U)),
                   half(bits & 0xFFFFFFFFU));
  };
  Access key = step.inputs[0];
  key.layout = {shape, Ints(shape.size()), key.layout.offset};
  const int counter = r.apply(op::Add, r.position(DType::UInt64, all_axes(shape)),
                              integer(attributes.has("first") ? attributes.integer("first") : 0));
  r.write(r.add({&op::Random, DType::Float32, {r.read(key), integer(attributes.integer("stream")), counter}}),
          step.outputs[0]);
  return std::move(r).finish();
}

/// One reduction of the planner's stands for all that differ only in their axes.
Step with_explicit_axes(const Step& step) {
  RegionBuilder r(step.region.shape);
  std::vector<int> copies(step.region.code.size(), kNone);
  for (std::size_t i = 0; i < step.outputs.size(); ++i) {
    const Region::Instruction& result = step.region.code[step.region.results[i]];
    const Axes axes = axes_lacking(step.outputs[i].layout.shape, step.region.shape);
    r.write(is_reduction(result) ? r.reduce(*result.op, r.copy(step, result.operands[0], copies), axes)
                                 : r.copy(step, step.region.results[i], copies),
            step.outputs[i]);
  }
  return std::move(r).finish();
}

}  // namespace

Axes axes_lacking(const Shape& part, const Shape& whole) {
  Axes axes = 0;
  for (std::size_t axis = 0; axis < whole.size(); ++axis) axes |= Axes{part[axis] != whole[axis] ? 1U : 0U} << axis;
  return axes;
}

Shape reduced_along(Shape shape, Axes axes) {
  for (std::size_t axis = 0; axis < shape.size(); ++axis) shape[axis] = has_axis(axes, axis) ? 1 : shape[axis];
  return shape;
}

bool is_reduction(const Region::Instruction& instruction) { return instruction.op->kind == Kind::Reduction; }

bool only_copies(const Region& region) {
  return region.code.size() == 2 && region.code[0].op == &op::Input && region.code[1].op == &op::Copy &&
         region.results == std::vector{1};
}

std::span<const int> operands_of(const Region::Instruction& instruction) {
  const auto& operands = instruction.operands;
  return {operands.begin(), instruction.op == &op::Input ? operands.begin() : std::ranges::find(operands, kNone)};
}

std::vector<Axes> reduced_axes(const Step& step) {
  std::vector<Axes> sets;
  const auto note = [&](Axes axes) {
    if (axes != 0 && !contains(sets, axes)) sets.push_back(axes);
  };
  for (const Region::Instruction& instruction : step.region.code) {
    note(is_reduction(instruction) ? axes_of(instruction) : 0);
  }
  for (const Access& output : step.outputs) note(axes_lacking(output.layout.shape, step.region.shape));
  return sets;
}

bool are_rows(Axes axes, const Shape& shape) {
  return std::cmp_less_equal(std::bit_width(all_axes(shape) & ~axes), std::countr_zero(axes));
}

std::optional<Axes> rows_with_columns(const std::vector<Axes>& sets, const Shape& shape) {
  if (sets.size() != 2 || (sets[0] ^ sets[1]) != all_axes(shape) || (sets[0] & sets[1]) != 0) return {};
  const auto [columns, rows] = std::minmax(sets[0], sets[1]);
  if (!are_rows(rows, shape) || element_count(reduced_along(shape, columns)) > kLongestHeldRow) return {};
  return rows;
}

std::optional<std::pair<Axes, Axes>> nested_axes(const std::vector<Axes>& sets, const Shape& shape) {
  constexpr std::int64_t kLeastShrinking = 16;
  for (const Axes inner : sets) {
    if (element_count(reduced_along(shape, ~inner)) < kLeastShrinking) continue;
    for (const Axes outer : sets) {
      if (outer != inner && (inner & ~outer) == 0) return std::pair(inner, outer);
    }
  }
  return {};
}

int RegionBuilder::add(const Region::Instruction& instruction) {
  auto& code = step_.region.code;
  const auto found = std::ranges::find_if(code, [&](const Region::Instruction& other) {
    return other.op == instruction.op && other.dtype == instruction.dtype && other.operands == instruction.operands &&
           std::bit_cast<std::uint64_t>(other.number) == std::bit_cast<std::uint64_t>(instruction.number);
  });
  const auto index = static_cast<int>(found - code.begin());
  if (found == code.end()) code.push_back(instruction);
  return index;
}

int RegionBuilder::apply(const Op& op, int a, int b, int c) {
  return add({&op, &op == &op::Equal ? DType::Bool : step_.region.code[b == kNone ? a : b].dtype, {a, b, c}});
}

int RegionBuilder::read(const Access& access) {
  const auto found = std::ranges::find_if(step_.inputs, [&](const Access& input) {
    return input.buffer == access.buffer && input.dtype == access.dtype && input.layout == access.layout;
  });
  const auto index = static_cast<int>(found - step_.inputs.begin());
  if (found == step_.inputs.end()) step_.inputs.push_back(access);
  step_.inputs[index].priority = std::min(step_.inputs[index].priority, access.priority);
  return add({&op::Input, access.dtype, {index, kNone, kNone}});
}

int RegionBuilder::number(DType dtype, double value) { return add({.op = &op::Full, .dtype = dtype, .number = value}); }

int RegionBuilder::cast(int value, DType dtype) {
  return step_.region.code[value].dtype == dtype ? value : add({&op::Cast, dtype, {value, kNone, kNone}});
}

int RegionBuilder::reduce(const Op& op, int value, Axes axes) {
  if (axes == 0) return apply(op::Copy, value);
  return add({&op, step_.region.code[value].dtype, {value, kNone, kNone}, static_cast<double>(axes)});
}

int RegionBuilder::position(DType dtype, Axes axes) {
  return add({.op = &op::Parameter, .dtype = dtype, .number = static_cast<double>(axes)});
}

int RegionBuilder::copy(const Step& from, int value, std::vector<int>& copies) {
  if (copies[value] != kNone) return copies[value];
  Region::Instruction instruction = from.region.code[value];
  if (instruction.op == &op::Input) return copies[value] = read(from.inputs[instruction.operands[0]]);
  for (int& operand : instruction.operands) operand = operand == kNone ? kNone : copy(from, operand, copies);
  return copies[value] = add(instruction);
}

void RegionBuilder::write(int value, Access access) {
  step_.region.results.push_back(cast(value, access.dtype));
  step_.outputs.push_back(std::move(access));
}

bool is_region(const Node& node) {
  const bool is_wide = !is_narrow_float(node.type().dtype);
  return node.is(op::Random) || (is_wide && (node.is(op::SgdUpdate) || node.is(op::AdamUpdate))) ||
         (is_wide && is_cross_entropy(node) && node[0].shape()[1] > 1);
}

Step as_region(const Step& step) {
  Step region = !step.node                     ? with_explicit_axes(step)
                : step.node->is(op::Random)    ? random_region(step)
                : is_cross_entropy(*step.node) ? cross_entropy_region(step)
                                               : elementwise_decomposition(step);
  region.origins = step.origins;
  return region;
}

Step pruned(const Step& step, const std::function<bool(const Access&)>& keeps) {
  RegionBuilder builder(step.region.shape);
  std::vector<int> copies(step.region.code.size(), kNone);
  for (std::size_t i = 0; i < step.outputs.size(); ++i) {
    if (keeps(step.outputs[i])) builder.write(builder.copy(step, step.region.results[i], copies), step.outputs[i]);
  }
  Step result = std::move(builder).finish();
  result.origins = step.origins;
  return result;
}

}  // namespace intaglio::cuda
