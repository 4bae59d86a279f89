#include "session/profile.h"

#include "ir/attention.h"
#include "ir/fused.h"
#include "ir/loop.h"
#include "ir/matmul.h"
#include "ir/op.h"

namespace intaglio {
namespace {

double flops_of(const Step& step) {
  const Node& node = *step.node;
  double flops = 0;
  if (step.body) {
    for (const Step& inner : step.body->steps) flops += inner.node ? flops_of(inner) : 0;
    return flops * static_cast<double>(LoopParts(node).trips);
  }
  if (node.is(op::Attention) || node.is(op::AttentionGradient)) {
    // What the plain products would take, whatever the kernel skips or does twice.
    const auto queries = static_cast<double>(element_count(between(node[4].shape(), 0, node[4].rank() - 1)));
    const Value y = node.is(op::Attention) ? node.result() : node[5];
    const double widths = static_cast<double>(node[0].size() + y.size()) / std::max(queries, 1.0);
    flops = (node.is(op::Attention) ? 2 : 4) * static_cast<double>(node[4].size()) * widths;
  } else if (node.attributes.has("equation")) {
    flops = 2;
    for (const ProductAxis& axis : product_axes(Equation::parse(node.attributes.string("equation")),
                                                step.inputs[0].layout, step.inputs[1].layout)) {
      flops *= static_cast<double>(axis.size);
    }
  } else if (node.attributes.has("groups")) {
    const Value filter = node.is(op::ConvFilterGradient) ? node.result() : node[1];
    const Value y = node.is(op::ConvFilterGradient)            ? node[1]
                    : &base_of(node) == &op::ConvInputGradient ? node[0]
                                                               : node.result();
    flops = 2 * static_cast<double>(y.size()) *
            static_cast<double>(element_count(between(filter.shape(), 1, filter.rank())));
  }
  return flops;
}

std::string name_of(const Step& step) {
  if (step.node) {
    std::string name = text("{}{}", step.node->is(op::Fused) ? "fused " : "", base_of(*step.node).name);
    if (step.node->attributes.has("equation")) name += " " + step.node->attributes.string("equation");
    if (step.body) return text("{} of {} trips", name, LoopParts(*step.node).trips);
    for (std::size_t i = 0; i < std::min<std::size_t>(step.inputs.size(), 2); ++i) {
      name += text(" {}", step.inputs[i].layout.shape);
    }
    return name;
  }
  Names ops;
  for (const Region::Instruction& instruction : step.region.code) {
    if (instruction.op != &op::Input && instruction.op != &op::Full) ops.emplace_back(instruction.op->name);
  }
  return text("{} {}", joined(ops, "+"), step.region.shape);
}

}  // namespace

KernelProfile describe(const Step& step) {
  KernelProfile kernel{.name = name_of(step), .flops = step.node ? flops_of(step) : 0};
  for (const Origin* origin : step.origins) {
    if (origin && !contains(kernel.nodes, origin->description)) kernel.nodes.push_back(origin->description);
  }
  for (const auto* accesses : {&step.inputs, &step.outputs}) {
    for (const auto& [buffer, dtype, layout, priority] : *accesses) {
      // A broadcast or a window reads each element of its span once.
      std::int64_t span = 1;
      for (std::size_t axis = 0; axis < layout.shape.size(); ++axis) {
        span += (layout.shape[axis] - 1) * std::abs(layout.strides[axis]);
      }
      kernel.bytes +=
          static_cast<double>(std::clamp<std::int64_t>(span, 0, element_count(layout.shape)) * size_of(dtype));
    }
  }
  return kernel;
}

}  // namespace intaglio
