#include "session/stages.h"

#include "ir/op.h"

namespace intaglio {

Graph Stages::extract(const Values& outputs) {
  const auto& nodes = outputs.front().graph().nodes();
  for (; nodes_seen_ < nodes.size(); ++nodes_seen_) has_gradient_ |= nodes[nodes_seen_]->is(op::Gradient);
  Graph stage;
  std::unordered_map<int, Value> inputs;
  const auto stand_in = [&](Value value) -> Value {
    if (has_gradient_ || !saved_.contains(value.id())) return {};
    Value& input = inputs[value.id()];
    return input = input ? input : stage.input(saved_[value.id()], value.type());
  };
  for (const Value value : copy_into(stage, outputs, stand_in)) stage.outputs.push_back({"", value});
  return stage;
}

/// A little arithmetic on a fed shape or flag is no reason to run and store all the rest.
bool Stages::is_trivial(const Values& operands) const {
  constexpr std::int64_t kMostElements = 1024;
  int budget = 32;
  ancestors(operands, [&](const Node& node) {
    if (node.inputs.empty() || saved_.contains(node.first_value_id)) return true;
    const bool is_heavy = node.is(op::Loop) || node.is(op::CountTrips) || node[0].size() > kMostElements;
    budget = is_heavy ? -1 : budget - 1;
    return budget < 0;
  });
  return budget >= 0;
}

Stages::Stage Stages::up_to(const Cut& cut) {
  if (is_trivial(cut.operands)) return {extract(cut.operands)};
  Stage stage;
  Values outputs = cut.operands;
  std::unordered_map<int, std::string> still_saved;
  for (Value value : cut.live) {
    while (value.node().op->kind == Kind::View) value = value.node()[0];
    const auto [place, is_new] = still_saved.try_emplace(value.id());
    if (is_new && !value.node().inputs.empty()) {
      place->second = text("ai.intaglio/saved {}", value.id());
      if (saved_.contains(value.id())) continue;
      outputs.push_back(value);
      stage.saved.push_back(place->second);
    } else if (is_new) {
      still_saved.erase(place);
    }
  }
  stage.graph = extract(outputs);
  for (const auto& [id, name] : saved_) {
    if (!still_saved.contains(id)) stage.dropped.push_back(name);
  }
  saved_ = std::move(still_saved);
  return stage;
}

Graph Stages::last(Graph whole) {
  if (saved_.empty() || whole.outputs.empty() || !whole.updates.empty()) return whole;
  Values outputs;
  for (const Graph::Output& output : whole.outputs) outputs.push_back(output.value);
  return extract(outputs);
}

}  // namespace intaglio
