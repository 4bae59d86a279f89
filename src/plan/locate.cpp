// A chain of views is strides into the storage of the value at its start.
#include "plan/passes.h"

namespace intaglio {
namespace {

/// Fails for a view that strides cannot express.
bool locate(const Node& node, std::vector<Location>& locations) {
  locations.resize(node.graph->value_count());
  if (node.op->kind == Kind::View) {
    const Location& source = locations[node[0].id()];
    std::optional<Layout> layout = node.op->view(node, source.layout);
    if (layout) locations[node.first_value_id] = {source.base, std::move(*layout)};
    return layout.has_value();
  }
  for (int i = 0; i < std::ssize(node.types); ++i) {
    const Shape& shape = node.types[i].shape;
    // A `full` is stored as one element.
    locations[node.first_value_id + i] = {node.result(i),
                                          node.is(op::Full) ? Layout{shape, Ints(shape.size())} : Layout::dense(shape)};
  }
  return true;
}

}  // namespace

std::vector<Location> locate_values(const Graph& graph) {
  std::vector<Location> locations;
  for (const auto& node : graph.nodes()) expect(locate(*node, locations), "a {} needs a copy", node->op->name);
  return locations;
}

void add_copies(Graph& graph, const Backend& backend) {
  std::vector<Location> locations;
  const auto copied = [&](Value value) {
    graph.origin = value.node().origin;
    const Value result = copy(value);
    locate(result.node(), locations);
    return result;
  };
  Values dense_copies(graph.value_count());
  const auto make_dense = [&](Value& value) {
    if (locations[value.id()].layout.is_dense()) return;
    Value& dense = dense_copies[value.id()];
    value = dense = dense ? dense : copied(value);
  };

  // NOLINTNEXTLINE(modernize-loop-convert): the list grows
  for (std::size_t id = 0, count = graph.nodes().size(); id < count; ++id) {
    Node& node = *graph.nodes()[id];
    const bool has_own_kernel = node.op->kind == Kind::Kernel || node.op->kind == Kind::Composite;
    for (std::size_t i = 0; has_own_kernel && i < node.inputs.size(); ++i) {
      if (!backend.takes_strides(node, i, locations[node[i].id()].layout)) make_dense(node.inputs[i]);
    }
    if (!locate(node, locations)) {
      make_dense(node.inputs[0]);
      locate(node, locations);
    }
  }

  std::vector<bool> claimed(graph.value_count());
  for (Value* root : graph.roots()) {
    const auto& [base, layout] = locations[root->id()];
    const bool is_whole = !base.node().inputs.empty() && layout.is_dense() && root->size() == base.size();
    if (is_whole && !claimed[base.id()]) {
      claimed[base.id()] = true;
    } else {
      *root = copied(*root);
    }
  }
  graph.tidy();
}

}  // namespace intaglio
