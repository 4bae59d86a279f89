#include "train/edits.h"

#include "model/values.h"

namespace intaglio {
namespace {

bool is_standard(const proto::Node& node, std::string_view type) {
  return node.op_type == type && proto::canonical_domain(node.domain).empty();
}

void set_attribute(proto::Node& node, const std::string& name, std::int64_t value) {
  std::erase_if(node.attributes, [&](const proto::Attribute& attribute) { return attribute.name == name; });
  node.attributes.push_back(proto::encode(name, value));
}

bool has_nonzero(const proto::Node& node, std::string_view name) {
  const auto found = std::ranges::find(node.attributes, name, &proto::Attribute::name);
  return found != node.attributes.end() && found->i != 0;
}

void switch_nodes(std::vector<proto::Node>& all, std::int64_t opset, const std::unordered_set<std::string>& needed) {
  std::vector<proto::Node> nodes;
  for (proto::Node& node : all) {
    for (proto::Attribute& attribute : node.attributes) {
      for (proto::Graph& inner : attribute.g) switch_nodes(inner.nodes, opset, needed);
    }
    const bool is_batch_norm = is_standard(node, "BatchNormalization");
    if (opset < 7 && (is_batch_norm || is_standard(node, "Dropout"))) set_attribute(node, "is_test", 1);
    if (is_standard(node, "Dropout") && node.inputs.size() > 2) node.inputs.resize(2);
    if (is_batch_norm && has_nonzero(node, "training_mode")) set_attribute(node, "training_mode", 0);
    // In inference, the statistics come out as they went in.
    for (std::size_t i = 1; is_batch_norm && i < node.outputs.size(); ++i) {
      if (needed.contains(node.outputs[i])) {
        nodes.push_back(proto::identity_node(node.inputs[i % 2 == 1 ? 3 : 4], node.outputs[i]));
      }
    }
    if (is_batch_norm) node.outputs.resize(1);
    nodes.push_back(std::move(node));
  }
  all = std::move(nodes);
}

}  // namespace

void switch_to_inference(proto::Model& model) {
  const auto switch_all = [&](std::vector<proto::Node>& nodes, const Names& outputs) {
    std::unordered_set<std::string> needed(outputs.begin(), outputs.end());
    for (const proto::Node& node : nodes) needed.insert(node.inputs.begin(), node.inputs.end());
    for (const proto::Graph* graph : proto::subgraphs(nodes)) {
      for (const proto::ValueInfo& output : graph->outputs) needed.insert(output.name);
      for (const proto::Node& node : graph->nodes) needed.insert(node.inputs.begin(), node.inputs.end());
    }
    needed.erase("");
    switch_nodes(nodes, proto::opset_version(model, ""), needed);
  };
  Names outputs;
  for (const proto::ValueInfo& output : model.graph.outputs) outputs.push_back(output.name);
  switch_all(model.graph.nodes, outputs);
  for (proto::Function& function : model.functions) switch_all(function.nodes, function.outputs);
}

}  // namespace intaglio
