// The mandatory rewrites: after them, the back end has a kernel for every node.
#include "ir/op.h"
#include "patterns/registry.h"

namespace intaglio {
namespace {

Pattern lowering(std::string name, std::string description, Names aliases, bool (*applies)(const Node&),
                 Values (*lower)(const Node&) = decompose) {
  return {std::move(name),
          std::move(description),
          Phase::Lowering,
          Use::Mandatory,
          std::move(aliases),
          [=](const Site& at) { return applies(at.node) && !at.has_kernel() ? lower(at.node) : Replacement(); }};
}

}  // namespace

void add_lowerings(PatternRegistry& patterns) {
  patterns.add(lowering("LowerCosh", "Writes cosh and its derivative with exponentials that do not overflow early",
                        {"CoshOp"}, [](const Node& node) { return node.is(op::Cosh) || node.is(op::Sinh); }));
  patterns.add(lowering("LowerDivGradient", "Writes the divisor's gradient without squaring the divisor",
                        {"DivArg1GradOp"}, [](const Node& node) { return node.is(op::DivGradient); }));
  patterns.add(lowering("LowerComposites", "Decomposes each composite for which the back end has no kernel", {},
                        [](const Node& node) { return node.op->kind == Kind::Composite; }));
  patterns.add(lowering(
      "WidenProducts", "Multiplies 16-bit floats in float32 where the back end has no kernel for them", {},
      [](const Node& node) { return node.is(op::MatMul) && is_narrow_float(node.type().dtype); }, computed_wide));
}

}  // namespace intaglio
