// The nodes in which transforms record their requests. A change to their meaning needs a new version.
#include "import/ops/families.h"
#include "ir/host.h"
#include "model/values.h"

namespace intaglio {

namespace {

/// A sequence counts as its tensors.
Values gradients(const Call& call) {
  const Values of = tensors_in({call[0]});
  const Values seeds = call[1] ? tensors_in({call[1]}) : Values();
  expect(!call[1] || seeds.size() == of.size(), "{} tensors cannot be weighted by {}", of.size(), seeds.size());
  Values results(call.operands().begin() + 2, call.operands().end());
  const Values wrt = tensors_in(results);
  Values totals;
  for (std::size_t i = 0; i < of.size() && !wrt.empty(); ++i) {
    const Values shares = gradient(of[i], call[1] ? seeds[i] : full_like(of[i], 1), wrt);
    for (std::size_t k = 0; k < totals.size(); ++k) totals[k] = totals[k] + shares[k];
    if (i == 0) totals = shares;
  }
  auto next = totals.begin();
  for (Value& result : results) {
    result = for_tensors_in(result, [&](Value x) { return of.empty() ? full_like(x, 0) : *next++; });
  }
  return results;
}

}  // namespace

void add_requests(OperatorRegistry& ops) {
  constexpr TypeSet kReal = kFloats | kSmallFloats | kSequence | one_of(DType::None);
  const Definition definition{
      .inputs = {{"of", kReal}, {"grad_output", like(0), Arity::Optional}, {"wrt", kReal, Arity::Variadic}},
      .outputs = Definition::kAnyNumber,
      .result = like(2)};
  ops.add("Gradient", since(1, std::string(proto::kOwnDomain)), definition, gradients);
  // It is turned into ours before a model is imported, so this meaning is reached only within a subgraph.
  ops.add("Gradient", since(1, "ai.onnx.preview.training"),
          {{{"Inputs", kAny, Arity::Variadic}},
           {required("xs", Names()), required("y", ""), allowed("zs", Names())},
           Definition::kAnyNumber},
          [](const Call&) -> Value { fail("it must be a node of the main graph"); });
}

}  // namespace intaglio
