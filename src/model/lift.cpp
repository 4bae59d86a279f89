// Weights that a file keeps elsewhere than among its main graph's initializers.
#include <unordered_map>

#include "model/expand.h"
#include "model/values.h"

namespace intaglio::proto {
namespace {

/// Calls `visit` with each subgraph's initializer whose name nothing else in the model has.
void for_inner_weights(Model& model, const std::function<void(Graph&, Tensor&)>& visit) {
  const std::vector<Graph*> graphs = subgraphs(model.graph.nodes);
  if (graphs.empty()) return;
  std::unordered_map<std::string, int> definitions;
  for (const std::string& name : tensor_names(model.graph)) ++definitions[name];
  for (const Graph* graph : graphs) {
    for (const std::string& name : tensor_names(*graph)) ++definitions[name];
    for (const ValueInfo& input : graph->inputs) ++definitions[input.name];
  }
  for (Graph* graph : graphs) {
    for (Tensor& initializer : graph->initializers) {
      if (definitions[initializer.name] == 1) visit(*graph, initializer);
    }
  }
}

/// Those of the main graph come first, and then those of its subgraphs.
std::vector<Node*> linear_models(Model& model) {
  std::vector<Graph*> graphs = subgraphs(model.graph.nodes);
  graphs.insert(graphs.begin(), &model.graph);
  std::vector<Node*> found;
  for (Graph* graph : graphs) {
    for (Node& node : graph->nodes) {
      if (node.domain == "ai.onnx.ml" && node.op_type.starts_with("Linear") && !node.outputs.empty()) {
        found.push_back(&node);
      }
    }
  }
  return found;
}

/// Calls `visit` with each attribute that holds a linear model's weights, and the name that they go by.
void for_linear_weights(Model& model, const std::function<void(Node&, Attribute&, const std::string&)>& visit) {
  std::unordered_set<std::string> stems;
  for (Node* linear : linear_models(model)) {
    Node& node = *linear;
    const std::string stem = fresh_name(node.name.empty() ? node.outputs[0] : node.name, stems);
    for (const char* name : {"coefficients", "intercepts"}) {
      const auto found = std::ranges::find(node.attributes, name, &Attribute::name);
      if (found == node.attributes.end() || found->floats.empty()) break;
      visit(node, *found, stem + "." + name);
    }
  }
}

void densify(Graph& graph) {
  for (const SparseTensor& sparse : std::exchange(graph.sparse_initializers, {})) {
    graph.initializers.push_back(encode(sparse.values.name, decode(sparse)));
  }
}

}  // namespace

void lift_weights(Model& model) {
  std::vector<Tensor>& initializers = model.graph.initializers;
  for_inner_weights(model, [&](Graph&, Tensor& weight) { initializers.push_back(std::exchange(weight, {})); });
  for (Graph* graph : subgraphs(model.graph.nodes)) {
    std::erase_if(graph->initializers, [](const Tensor& moved) { return moved.name.empty(); });
    densify(*graph);
  }
  densify(model.graph);
  for_linear_weights(model, [&](Node& node, Attribute& weights, const std::string& name) {
    initializers.push_back(encode(name, intaglio::Tensor({std::ssize(weights.floats)}, weights.floats)));
    node.inputs.push_back(name);
  });
  for (Node* node : linear_models(model)) {
    std::erase_if(node->attributes,
                  [](const Attribute& each) { return each.name == "coefficients" || each.name == "intercepts"; });
  }
}

void store_weights(Model& model, const std::function<std::optional<intaglio::Tensor>(const std::string&)>& changed) {
  const auto store = [&](Graph&, Tensor& weight) {
    if (const auto value = changed(weight.name)) set_elements(weight, *value);
  };
  for (Tensor& weight : model.graph.initializers) store(model.graph, weight);
  for_inner_weights(model, store);
  std::erase_if(model.graph.sparse_initializers, [&](const SparseTensor& sparse) {
    const auto value = changed(sparse.values.name);
    if (value) add_initializer(model, encode(sparse.values.name, *value));
    return value.has_value();
  });
  for_linear_weights(model, [&](Node&, Attribute& weights, const std::string& name) {
    if (const auto value = changed(name)) weights.floats = value->to_vector<float>();
  });
}

}  // namespace intaglio::proto
