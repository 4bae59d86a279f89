#include "ir/loop.h"
#include "ir/op.h"
#include "patterns/registry.h"

namespace intaglio {
namespace {

Value stored_as(Value x) {
  while (x.is(op::Reshape) || x.is(op::Barrier)) x = x.node()[0];
  return x;
}

/// For each result that is wanted, an operand or an earlier result that stacks the same elements, if there is one.
Values twin_stacks(const Node& node, const LoopParts& loop, const std::vector<bool>& wanted) {
  Values twins(wanted.size());
  Values stacks(loop.body.value_count());
  for (std::size_t i = loop.carried; i < wanted.size() && node.is(op::Loop); ++i) {
    if (!wanted[i]) continue;
    const Value slice = stored_as(loop.body.outputs[i].value);
    const bool is_given = slice.is(op::Input) && loop.is_stacked(LoopParts::operand_of(slice.node()));
    twins[i] = is_given && !loop.is_counted(node) ? node[LoopParts::operand_of(slice.node())] : stacks[slice.id()];
    if (!twins[i]) stacks[slice.id()] = node.result(static_cast<int>(i));
  }
  return twins;
}

Replacement prune_loop(const Site& at) {
  const Node& node = at.node;
  if (!node.is(op::Loop) && !node.is(op::CountTrips)) return {};
  const LoopParts loop(node);
  std::vector<bool> wanted(loop.body.outputs.size());
  if (node.is(op::CountTrips)) wanted.back() = true;
  for (const Value result : node.is(op::Loop) ? node.results() : Values()) wanted[result.index()] = at.uses(result) > 0;
  const Values twins = twin_stacks(node, loop, wanted);
  for (std::size_t i = 0; i < wanted.size(); ++i) wanted[i] = wanted[i] && !twins[i];
  std::vector<bool> needed = loop.close_over(wanted, node.inputs.size());
  needed.back() = true;
  if (!contains(wanted, false) && !contains(needed, false)) return {};

  Values operands;
  Ints places;
  std::int64_t carried = 0;
  std::int64_t stacked = 0;
  for (std::size_t i = 0; i < needed.size(); ++i) {
    places.push_back(std::ssize(operands));
    if (!needed[i]) continue;
    operands.push_back(node[i]);
    carried += i < loop.carried ? 1 : 0;
    stacked += loop.is_stacked(i) ? 1 : 0;
  }
  Graph body = loop.body;
  for (const auto& input : body.nodes()) {
    if (input->is(op::Input)) input->attributes.set("name", std::to_string(places[LoopParts::operand_of(*input)]));
  }
  for (std::size_t i = 0; const Graph::Output& output : std::exchange(body.outputs, {})) {
    if (wanted[i++]) body.outputs.push_back({std::to_string(body.outputs.size()), output.value});
  }
  body.tidy();
  Attributes attributes = node.attributes;
  attributes.set("body", std::make_shared<const Graph>(std::move(body)));
  attributes.set("carried", carried);
  attributes.set("stacked", stacked);
  const Node& pruned = node.graph->add(*node.op, std::move(operands), std::move(attributes));
  if (node.is(op::CountTrips)) return pruned.result();

  Values results;
  for (int i = 0, next = 0; i < std::ssize(wanted); ++i) {
    const Value twin = twins[i] && &twins[i].node() == &node ? results[twins[i].index()] : twins[i];
    results.push_back(wanted[i] ? pruned.result(next++)
                      : twin    ? reshape(twin, node.types[i].shape)
                                : node.graph->full(node.types[i], 0));
  }
  return results;
}

}  // namespace

void add_loop_patterns(PatternRegistry& patterns) {
  patterns.add(
      {.name = "PruneLoops",
       .description = "Drops what a loop carries, stacks or reads in vain, such as values for an absent gradient",
       .phase = Phase::Lowering,
       .use = Use::Mandatory,
       .rewrite = prune_loop});
}

}  // namespace intaglio
