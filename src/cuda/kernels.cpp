#include "cuda/kernels.h"

#include "cuda/kernel_join.h"
#include "cuda/kernel_primitives.h"
#include "ir/fused.h"
#include "ir/op.h"

namespace intaglio::cuda {
namespace {

Access laid_out(Access access, Layout layout) {
  access.layout = std::move(layout);
  return access;
}

/// A place in the dense result, as it lies in the output, which may have any strides.
Access part_of(const Access& whole, const Ints& start, const Shape& shape, const Ints& steps) {
  Layout layout{shape, whole.layout.strides, whole.layout.offset};
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    layout.offset += start[axis] * layout.strides[axis];
    layout.strides[axis] *= shape[axis] > 1 ? steps[axis] : 1;
  }
  return laid_out(whole, std::move(layout));
}

void generate_pad(Job& job, const Step& step) {
  const Access& whole = step.outputs[0];
  const Shape& inner = step.inputs[0].layout.shape;
  const Ints& before = step.node->attributes.ints("before");
  const Ints ones(inner.size(), 1);
  Ints steps = step.node->attributes.ints("gaps");
  for (std::int64_t& gap : steps) ++gap;
  const auto fill = [&](const Ints& start, const Shape& shape) {
    generate_copy(job, laid_out(step.inputs[1], {shape, Ints(shape.size()), step.inputs[1].layout.offset}),
                  part_of(whole, start, shape, ones));
  };
  Ints start(inner.size());
  Shape shape = whole.layout.shape;
  if (steps != ones) fill(start, shape);
  for (std::size_t axis = 0; steps == ones && axis < inner.size(); ++axis) {
    shape[axis] = before[axis];
    fill(start, shape);
    start[axis] = before[axis] + inner[axis];
    shape[axis] = whole.layout.shape[axis] - start[axis];
    fill(start, shape);
    start[axis] = before[axis];
    shape[axis] = inner[axis];
  }
  job.kernels.launches = side_by_side(std::move(job.kernels.launches));
  generate_copy(job, step.inputs[0], part_of(whole, before, inner, steps));
}

void generate_concat(Job& job, const Step& step) {
  const std::int64_t axis = step.node->attributes.integer("axis");
  Ints start(step.outputs[0].layout.shape.size());
  for (const Access& part : step.inputs) {
    generate_copy(job, part, part_of(step.outputs[0], start, part.layout.shape, Ints(start.size(), 1)));
    start[axis] += part.layout.shape[axis];
  }
  job.kernels.launches = side_by_side(std::move(job.kernels.launches));
}

bool only_adds_to_rows(const Node& fused) {
  const Shape& shape = fused.type().shape;
  return &base_of(fused) == &op::MatMul &&
         (is_left_out(fused, 2) || (!shape.empty() && fused[2].size() == shape.back())) &&
         fused.attributes.real("low") == -INFINITY && fused.attributes.real("high") == INFINITY;
}

using Generator = void (*)(Job&, const Step&);

Generator generator_of(const Node& node) {
  if (node.is(op::MaxPool) || node.is(op::MaxPoolGradient)) {
    const Ints& size = node.attributes.ints("size");
    if (!is_float(node.type().dtype) || size.empty() || element_count(size) > 256) return nullptr;
    return node.is(op::MaxPool) ? generate_max_pool : generate_overlap_add;
  }
  if (node.is(op::Fused)) return only_adds_to_rows(node) ? generate_product_with_terms : nullptr;
  const auto generators = std::to_array<std::pair<const Op*, Generator>>({
      {&op::MatMul, generate_product},
      {&op::Pad, generate_pad},
      {&op::Concat, generate_concat},
      {&op::OverlapAdd, generate_overlap_add},
      {&op::Gather, generate_gather},
      {&op::Scatter, generate_scatter},
      {&op::Require, generate_require},
  });
  const auto* found = std::ranges::find(generators, node.op, &std::pair<const Op*, Generator>::first);
  return found == generators.end() ? nullptr : found->second;
}

}  // namespace

bool generates(const Node& node) { return is_region(node) || generator_of(node); }

bool generated_takes_strides(const Node& node, std::size_t /*input*/, const Layout& /*layout*/) {
  return !node.is(op::Require);
}

bool generated_may_overwrite(const Node& node, std::size_t input, std::size_t output) {
  // An update's gradient stands between the weight and its moments.
  if (node.is(op::SgdUpdate) || node.is(op::AdamUpdate)) return input == (output == 0 ? 0 : output + 1);
  if (node.is(op::Fused)) return input == 3;
  return input == 0 && (node.is(op::Scatter) || node.is(op::Require) || node.is(op::CrossEntropyGradient));
}

Kernels generate(const Step& step, const Setting& setting) {
  Job job{setting};
  const auto is_empty = [](const Access& output) { return element_count(output.layout.shape) == 0; };
  if (std::ranges::all_of(step.outputs, is_empty)) return {};
  if (!step.node && only_copies(step.region)) {
    generate_copy(job, step.inputs[0], step.outputs[0]);
  } else if (!step.node) {
    generate_region(job, as_region(with_parts_as_outputs(step)));
  } else if (is_region(*step.node)) {
    generate_region(job, as_region(step));
  } else if (const Generator generator = generator_of(*step.node)) {
    generator(job, step);
  } else {
    fail("CUDA has no kernel for {} of {}", step.node->op->name, step.node->type());
  }
  return std::move(job.kernels);
}

}  // namespace intaglio::cuda
