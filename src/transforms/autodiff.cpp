#include "transforms/autodiff.h"

#include <ranges>
#include <unordered_map>

#include "ir/op.h"
#include "patterns/driver.h"

namespace intaglio {
namespace {

Values pull_back(const Values& results, const Values& seeds, const Values& wrt, int first_node);

/// The gradients of a composite that has no rule of its own.
Values through_decomposition(const Node& composite, const Values& gradients) {
  const auto first_node = static_cast<int>(composite.graph->nodes().size());
  Values operands = composite.inputs;
  for (Value& operand : operands) operand = barrier(operand);  // one tensor may be several operands
  return pull_back(decompose(composite.graph->add(*composite.op, operands, composite.attributes)), gradients, operands,
                   first_node);
}

/// Reverse mode, over the nodes from `first_node` on. A gradient that is known to be zero stays unset.
Values pull_back(const Values& results, const Values& seeds, const Values& wrt, int first_node) {
  const std::vector<Node*> nodes = ancestors(results, [&](const Node& node) { return node.id < first_node; });

  // Has an entry for each floating-point value that depends on `wrt`.
  std::unordered_map<int, Value> gradient_of;
  const auto is_active = [&](Value value) { return gradient_of.contains(value.id()); };
  const auto activate = [&](Value value) {
    return is_float(value.dtype()) && gradient_of.try_emplace(value.id()).second;
  };
  const auto lookup = [&](Values values) {
    for (Value& value : values) value = is_active(value) ? gradient_of[value.id()] : Value();
    return values;
  };
  const auto accumulate = [&](Value value, Value share) {
    if (!share || !is_active(value)) return;
    expect(share.type() == value.type(), "a gradient of {} came out as {}", value.type(), share.type());
    Value& total = gradient_of[value.id()];
    total = total ? total + share : share;
  };

  std::ranges::for_each(wrt, activate);
  for (const Node* node : nodes) {
    if (std::ranges::any_of(node->inputs, is_active)) std::ranges::for_each(node->results(), activate);
  }
  for (std::size_t i = 0; i < results.size(); ++i) accumulate(results[i], seeds[i]);

  for (const Node* node : nodes | std::views::reverse) {
    const Values gradients = lookup(node->results());
    if (std::ranges::none_of(gradients, &Value::operator bool) || std::ranges::none_of(node->inputs, is_active)) {
      continue;
    }
    node->graph->origin = node->origin;
    if (!node->op->derivative && node->op->kind != Kind::Composite) {
      fail("{} has no gradient", node->origin ? node->origin->description : std::string(node->op->name));
    }
    const Values shares = node->op->derivative ? Values() : through_decomposition(*node, gradients);
    for (std::size_t i = 0; i < node->inputs.size(); ++i) {
      if (!is_active(node->inputs[i])) continue;
      accumulate(node->inputs[i], shares.empty() ? node->op->derivative({*node, gradients, i}) : shares[i]);
    }
  }
  return lookup(wrt);
}

Replacement answer_request(const Site& at) {
  const Node& request = at.node;
  if (!request.is(op::Gradient)) return {};
  const Values wrt(request.inputs.begin() + 2, request.inputs.end());
  Values gradients = pull_back({request[0]}, {request[1]}, wrt, 0);
  for (std::size_t i = 0; i < wrt.size(); ++i) {
    if (!gradients[i]) gradients[i] = full_like(wrt[i], 0);
  }
  return gradients;
}

}  // namespace

Graph differentiate(Graph graph) {
  if (std::ranges::none_of(graph.nodes(), [](const auto& node) { return node->is(op::Gradient); })) return graph;
  const Pattern pattern{.name = "Differentiate", .rewrite = answer_request};
  Hits hits;
  return rewrite(std::move(graph), {&pattern}, hits);
}

}  // namespace intaglio
