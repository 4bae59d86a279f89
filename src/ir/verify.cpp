#include <map>

#include "ir/op.h"

namespace intaglio {

void verify(const Graph& graph) {
  const auto& nodes = graph.nodes();
  const auto stands_before = [&](Value value, std::size_t end) {
    return value && static_cast<std::size_t>(value.node().id) < end && nodes[value.node().id].get() == &value.node() &&
           static_cast<std::size_t>(value.index()) < value.node().types.size();
  };
  std::map<std::string, const Node*> sources;
  for (std::size_t id = 0; id < nodes.size(); ++id) {
    const Node& node = *nodes[id];
    located([&] { return text("invalid graph, at node {} ({})", id, node.op->name); },
            [&] {
              expect(node.graph == &graph && static_cast<std::size_t>(node.id) == id, "it is out of place");
              for (const Value input : node.inputs) {
                expect(stands_before(input, id), "an operand is not defined before it");
              }
              expect(node.op->infer(node) == node.types, "its type does not follow from its operands");
              if (node.is(op::Input) || node.is(op::State)) {
                expect(sources.emplace(node.attributes.string("name"), &node).second, "its name is taken");
              }
            });
  }
  for (const auto* roots : {&graph.outputs, &graph.updates}) {
    for (const auto& [name, value] : *roots) {
      expect(stands_before(value, nodes.size()), "invalid graph: {} is not defined", quote(name));
    }
  }
  for (const auto& [name, value] : graph.updates) {
    const auto source = sources.find(name);
    expect(source == sources.end() || (source->second->is(op::State) && source->second->type() == value.type()),
           "invalid graph: {} is not state of type {}", quote(name), value.type());
  }
}

}  // namespace intaglio
