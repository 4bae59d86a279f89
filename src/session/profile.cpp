#include "session/profile.h"

#include "ir/fused.h"
#include "ir/loop.h"
#include "ir/op.h"
#include "plan/cost.h"

namespace intaglio {
namespace {

std::string name_of(const Step& step) {
  if (step.node) {
    std::string name(&base_of(*step.node) != step.node->op ? "fused" : step.node->op->name);
    if (step.node->attributes.has("of")) name += " " + step.node->attributes.string("of");
    if (step.node->attributes.has("equation")) name += " " + step.node->attributes.string("equation");
    if (step.body) return text("{} of {} trips", name, LoopParts(*step.node).trips);
    for (std::size_t i = 0; i < std::min<std::size_t>(step.inputs.size(), 2); ++i) {
      name += text(" {}", step.inputs[i].layout.shape);
    }
    return name;
  }
  Names ops;
  if (step.body) {
    std::ranges::transform(step.body->steps, std::back_inserter(ops), name_of);
    return text("chain of {} [{}]", ops.size(), joined(ops, "; "));
  }
  for (const Region::Instruction& instruction : step.region.code) {
    if (instruction.op != &op::Input && instruction.op != &op::Full) ops.emplace_back(instruction.op->name);
  }
  return text("{} {}", joined(ops, "+"), step.region.shape);
}

}  // namespace

KernelProfile describe(const Step& step) {
  KernelProfile kernel{.name = (step.is_repeat ? "again: " : "") + name_of(step),
                       .flops = flops_of(step),
                       .bytes = bytes_moved_by(step)};
  for (const Origin* origin : step.origins) {
    if (origin && !contains(kernel.nodes, origin->description)) kernel.nodes.push_back(origin->description);
  }
  return kernel;
}

}  // namespace intaglio
