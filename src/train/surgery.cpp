#include "train/surgery.h"

#include <algorithm>

#include "base/layout.h"
#include "base/text.h"
#include "import/inference.h"
#include "intaglio/tuning.h"
#include "model/values.h"
#include "train/provenance.h"

namespace intaglio {
namespace {

/// The tensors that the outputs need, and the nodes that are there for their effect.
std::unordered_set<std::string> needed_tensors(proto::Graph& graph) {
  std::unordered_map<std::string, proto::Node*> makers;
  Names open;
  const auto visit = [&](const proto::Node& node) {
    std::vector<proto::Node> alone{node};
    open.insert(open.end(), node.inputs.begin(), node.inputs.end());
    for (const proto::Graph* inner : proto::subgraphs(alone)) {
      for (const proto::Node& each : inner->nodes) open.insert(open.end(), each.inputs.begin(), each.inputs.end());
      for (const proto::ValueInfo& output : inner->outputs) open.push_back(output.name);
    }
  };
  for (proto::Node& node : graph.nodes) {
    for (const std::string& name : node.outputs) makers[name] = &node;
    if (node.outputs.empty()) visit(node);
  }
  for (const proto::ValueInfo& output : graph.outputs) open.push_back(output.name);
  std::unordered_set<std::string> needed;
  while (!open.empty()) {
    const std::string name = std::move(open.back());
    open.pop_back();
    if (!name.empty() && needed.insert(name).second && makers.contains(name)) visit(*makers.at(name));
  }
  return needed;
}

/// What importing tells of the only output, with `size` for each open size of an input. 0 leaves them to the importer.
ValueInfo inferred_output(proto::Model draft, std::int64_t size) {
  for (proto::ValueInfo& message : draft.graph.inputs) {
    ValueInfo input = proto::decode(message);
    if (size == 0 || !input.shape) continue;
    for (std::size_t axis = 0; Dimension & each : *input.shape) {
      const bool is_past = axis++ > 0 && input.name.starts_with("past_key_values.");
      if (!std::holds_alternative<std::int64_t>(each)) each = is_past ? 0 : size;
    }
    message.type = proto::encode(input).type;
  }
  declare_outputs(draft);
  return proto::decode(draft.graph.outputs[0]);
}

bool is_fixed(const Dimension& size) { return std::holds_alternative<std::int64_t>(size); }

}  // namespace

void remove_unused(proto::Model& model) {
  proto::Graph& graph = model.graph;
  const std::unordered_set<std::string> needed = needed_tensors(graph);
  const auto is_needed = [&](const std::string& name) { return needed.contains(name); };
  std::unordered_set<std::string> gone;
  for (const proto::Tensor& initializer : graph.initializers) {
    if (!is_needed(initializer.name)) gone.insert(initializer.name);
  }
  std::erase_if(graph.nodes, [&](const proto::Node& node) {
    return !node.outputs.empty() && std::ranges::none_of(node.outputs, is_needed);
  });
  std::erase_if(graph.initializers, [&](const proto::Tensor& each) { return gone.contains(each.name); });
  std::erase_if(graph.inputs, [&](const proto::ValueInfo& each) { return gone.contains(each.name); });
  std::erase_if(graph.sparse_initializers, [&](const auto& each) { return !is_needed(each.values.name); });
  std::erase_if(graph.value_info, [&](const proto::ValueInfo& each) { return !is_needed(each.name); });
}

ValueInfo describe_tensor(const proto::Model& model, const std::string& name) {
  ValueInfo declared = proto::declaration(model.graph, name);
  if (declared.shape && (declared.shape->empty() || is_fixed(declared.shape->back()))) return declared;
  proto::Model draft = model;
  draft.graph.outputs = {proto::encode(ValueInfo{name})};
  ValueInfo found = inferred_output(draft, 0);
  if (!found.shape) {
    // The importer's own sizes are too large for a short table of positions, and do not fit a decoder's cache.
    found = inferred_output(draft, 2);
    const std::optional<Dimensions> other = inferred_output(draft, 3).shape;
    if (!found.shape || !other || other->size() != found.shape->size()) return declared;
    for (std::size_t axis = 0; axis < other->size(); ++axis) {
      if ((*found.shape)[axis] != (*other)[axis]) (*found.shape)[axis] = {};
    }
  }
  if (!found.shape || !declared.shape || declared.shape->size() != found.shape->size()) return found;
  for (std::size_t axis = 0; axis < found.shape->size(); ++axis) {
    if (!is_fixed((*found.shape)[axis])) (*found.shape)[axis] = (*declared.shape)[axis];
  }
  return found;
}

void check_classes(std::int64_t classes, std::int64_t features) {
  constexpr std::int64_t kMostWeights = std::int64_t{1} << 31;
  if (const std::int64_t most = kMostWeights / std::max<std::int64_t>(features, 1); classes < 1 || classes > most) {
    fail<OptionError>("num_classes must be from 1 to {}, not {}", most, classes);
  }
}

void mark_new(proto::Model& model, const std::string& weight, const std::string& alias) {
  std::erase_if(model.graph.value_info, [&](const proto::ValueInfo& each) { return each.name == weight; });
  proto::ValueInfo info = proto::encode(proto::declaration(model.graph, weight));
  info.metadata.push_back({{}, std::string(kNewWeight), alias});
  model.graph.value_info.push_back(std::move(info));
}

void unmark_new(proto::Model& model) {
  std::erase_if(model.graph.value_info, [](const proto::ValueInfo& each) {
    return each.metadata.size() == 1 && each.metadata[0].key == kNewWeight;
  });
}

Model cut(const Model& model, const Names& outputs) {
  if (outputs.empty()) fail<OptionError>("outputs: a model needs at least one");
  proto::Model content = model.content();
  const Wiring wiring(content);
  std::vector<proto::ValueInfo> declared;
  for (const std::string& name : outputs) {
    wiring.at("outputs", name);
    if (std::ranges::count(outputs, name) > 1) fail<OptionError>("outputs: {} is named twice", quote(name));
    const auto old = std::ranges::find(content.graph.outputs, name, &proto::ValueInfo::name);
    declared.push_back(old != content.graph.outputs.end() ? *old : proto::encode(describe_tensor(content, name)));
  }
  proto::Graph& graph = content.graph;
  graph.outputs = std::move(declared);
  std::erase_if(graph.nodes, [](const proto::Node& node) { return node.outputs.empty(); });
  remove_unused(content);
  const std::unordered_set<std::string> needed = needed_tensors(graph);
  std::erase_if(graph.inputs, [&](const proto::ValueInfo& input) { return !needed.contains(input.name); });
  std::erase_if(graph.value_info, [&](const proto::ValueInfo& each) { return contains(outputs, each.name); });
  return Model(std::move(content), model.source());
}

}  // namespace intaglio
