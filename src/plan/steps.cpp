// Turns groups of nodes into steps, and gives a buffer to each value that leaves its group.
#include <bit>

#include "plan/passes.h"

namespace intaglio {
namespace {

double priority_of(const Node& node) { return node.origin ? node.origin->in_place_priority : kDefaultInPlacePriority; }

class StepBuilder {
 public:
  StepBuilder(Plan& plan, const std::vector<Location>& locations, const std::vector<std::vector<const Node*>>& groups)
      : plan_(plan),
        locations_(locations),
        buffer_of_(locations.size(), kNone),
        instruction_of_(locations.size(), kNone),
        group_of_(plan.graph.nodes().size()),
        is_stored_(locations.size()) {
    for (const auto& group : groups) {
      for (const Node* node : group) group_of_[node->id] = &group;
    }
    for (const auto& node : plan.graph.nodes()) {
      for (const Value input : node->inputs) {
        if (group_of_[input.node().id] != group_of_[node->id]) is_stored_[input.id()] = true;
      }
    }
    for (const Value* root : plan.graph.roots()) is_stored_[root->id()] = true;
  }

  /// The buffer in which a value lies.
  int buffer(Value value) {
    const Value base = locations_[value.id()].base;
    int& index = buffer_of_[base.id()];
    if (index != kNone) return index;
    index = static_cast<int>(plan_.buffers.size());
    Buffer& added = plan_.buffers.emplace_back(Buffer{.bytes = base.type().bytes()});
    const Attributes& attributes = base.node().attributes;
    if (base.is(op::Input) || base.is(op::State)) {
      added.place = base.is(op::Input) ? Place::Feed : Place::State;
      added.name = attributes.string("name");
    } else if (base.is(op::Constant) || base.is(op::Full)) {
      added.place = Place::Constant;
      added.constant =
          base.is(op::Full) ? scalar_of(base.dtype(), attributes.real("value")) : attributes.tensor("value");
      added.bytes = added.constant.bytes();
    }
    return index;
  }

  Step kernel_step(const Node& node) {
    Step step{.node = &node};
    for (const Value input : node.inputs) step.inputs.push_back(access(input, node));
    for (const Value result : node.results()) step.outputs.push_back(access(result, node));
    return step;
  }

  Step region_step(const std::vector<const Node*>& group) {
    Step step{.region = {.shape = group.front()->inputs[0].shape()}};
    for (const Node* node : group) {
      Region::Instruction instruction{node->op, node->type().dtype};
      for (std::size_t i = 0; i < node->inputs.size(); ++i) {
        instruction.operands[i] = operand(step, *node, node->inputs[i]);
      }
      const Value result = node->result();
      instruction_of_[result.id()] = append(step.region, instruction);
      if (!is_stored_[result.id()]) continue;
      step.region.results.push_back(instruction_of_[result.id()]);
      step.outputs.push_back(access(result, *node));
    }
    return step;
  }

 private:
  Access access(Value value, const Node& by) {
    return {buffer(value), value.dtype(), locations_[value.id()].layout, priority_of(by)};
  }

  int operand(Step& step, const Node& reader, Value value) {
    if (group_of_[value.node().id] == group_of_[reader.id]) return instruction_of_[value.id()];
    if (const Value base = locations_[value.id()].base; base.is(op::Full)) {
      return append(step.region,
                    {.op = &op::Full, .dtype = value.dtype(), .number = base.node().attributes.real("value")});
    }
    Access wanted = access(value, reader);
    const auto found = std::ranges::find_if(step.inputs, [&](const Access& input) {
      return input.buffer == wanted.buffer && input.layout == wanted.layout;
    });
    const auto index = static_cast<int>(found - step.inputs.begin());
    if (found == step.inputs.end()) {
      step.inputs.push_back(std::move(wanted));
    } else {
      found->priority = std::min(found->priority, wanted.priority);
    }
    return append(step.region, {&op::Input, value.dtype(), {index, kNone, kNone}});
  }

  /// Equal instructions are one, which undoes the duplication of cheap work within a region.
  static int append(Region& region, const Region::Instruction& instruction) {
    const auto found = std::ranges::find_if(region.code, [&](const Region::Instruction& other) {
      return other.op == instruction.op && other.dtype == instruction.dtype && other.operands == instruction.operands &&
             std::bit_cast<std::uint64_t>(other.number) == std::bit_cast<std::uint64_t>(instruction.number);
    });
    const auto index = static_cast<int>(found - region.code.begin());
    if (found == region.code.end()) region.code.push_back(instruction);
    return index;
  }

  Plan& plan_;
  const std::vector<Location>& locations_;
  std::vector<int> buffer_of_;
  std::vector<int> instruction_of_;
  std::vector<const void*> group_of_;
  std::vector<bool> is_stored_;
};

}  // namespace

void build_steps(Plan& plan, const std::vector<Location>& locations,
                 const std::vector<std::vector<const Node*>>& groups) {
  StepBuilder builder(plan, locations, groups);
  plan.steps.reserve(groups.size());
  for (const auto& group : groups) {
    plan.steps.push_back(is_fusable(*group.front()) ? builder.region_step(group) : builder.kernel_step(*group.front()));
    for (const Node* node : group) plan.steps.back().origins.push_back(node->origin.get());
  }
  for (const auto& [name, value] : plan.graph.outputs) {
    Buffer& buffer = plan.buffers[builder.buffer(value)];
    buffer.place = Place::Result;
    buffer.name = name;
  }

  std::map<std::string, int> states;
  for (int index = 0; index < std::ssize(plan.buffers); ++index) {
    if (plan.buffers[index].place == Place::State) states[plan.buffers[index].name] = index;
  }
  for (const auto& [name, value] : plan.graph.updates) {
    const auto [state, is_unread] = states.try_emplace(name, plan.buffers.size());
    if (is_unread) plan.buffers.push_back({Place::State, value.type().bytes(), name});
    plan.updates.push_back({state->second, builder.buffer(value)});
  }
}

}  // namespace intaglio
