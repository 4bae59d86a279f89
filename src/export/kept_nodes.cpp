#include "export/kept_nodes.h"

#include <algorithm>
#include <ranges>
#include <set>
#include <string_view>
#include <unordered_map>

#include "base/layout.h"
#include "base/text.h"
#include "model/values.h"

namespace intaglio {
namespace {

bool holds_origin(const Blueprint::Operation& operation, const Origin* origin) {
  return operation.origin.get() == origin || std::ranges::any_of(operation.bodies, [&](const auto& body) {
           return std::ranges::any_of(body.second.blueprint->operations(),
                                      [&](const Blueprint::Operation& inner) { return holds_origin(inner, origin); });
         });
}

bool is_all_standard(const Blueprint::Operation& operation) {
  const std::string& domain = operation.op->since.domain;
  return (domain.empty() || domain == "ai.onnx.ml") && std::ranges::all_of(operation.bodies, [](const auto& body) {
           return std::ranges::all_of(body.second.blueprint->operations(), is_all_standard);
         });
}

/// A version in which an operator changed so that its older nodes are no longer valid, or no longer mean the same.
struct Break {
  /// A glob.
  std::string_view name;
  std::int64_t version;
  /// The attributes that became inputs, if that was all.
  Names moved;
};

const std::vector<Break>& breaks() {
  // clang-format off
  static const std::vector<Break> all{
      {"*", 7}, {"Scan", 9}, {"Upsample", 10}, {"Slice", 10, {"starts", "ends", "axes"}}, {"TopK", 10, {"k"}},
      {"Clip", 11}, {"Pad", 11}, {"Resize", 11}, {"Scatter", 11}, {"Dropout", 12}, {"*oftmax", 13}, {"Hardmax", 13},
      {"Squeeze", 13, {"axes"}}, {"Unsqueeze", 13, {"axes"}}, {"Split", 13, {"split"}}, {"ReduceSum", 13, {"axes"}},
      {"BatchNormalization", 14}, {"RoiAlign", 16}, {"Reduce*", 18, {"axes"}}, {"DFT", 20}, {"GridSample", 20},
      {"GroupNormalization", 21}};
  // clang-format on
  return all;
}

void upgrade(proto::Node& node, std::int64_t from, std::int64_t to, Emitter& out) {
  if (!proto::canonical_domain(node.domain).empty()) return;
  node.domain.clear();
  for (const Break& change : breaks()) {
    if (from >= change.version || to < change.version || !matches_glob(change.name, node.op_type)) continue;
    if (change.moved.empty()) {
      fail(
          "a {} node follows a shape that depends on the data, so it is exported as it is; but that operator changed "
          "in opset {}. Convert the model with onnx.version_converter first.",
          node.op_type, change.version);
    }
    for (const std::string& name : change.moved) {
      const auto found = std::ranges::find(node.attributes, name, &proto::Attribute::name);
      if (found == node.attributes.end()) continue;
      node.inputs.push_back(out.ints(found->i ? Ints{*found->i} : found->ints).name);
      node.attributes.erase(found);
    }
  }
  if (node.op_type == "Split" && from < 18 && to >= 18 && (node.inputs.size() == 1 || node.inputs[1].empty())) {
    node.attributes.push_back(proto::encode("num_outputs", intaglio::Attribute(std::ssize(node.outputs))));
  }
}

}  // namespace

bool KeptNodes::is_kept(int tensor) const {
  const int maker = tensor == Blueprint::kAbsent ? tensor : blueprint_.tensors()[tensor].maker;
  return maker != Blueprint::kAbsent && is_kept_[maker];
}

bool KeptNodes::keep(const Origin* origin) {
  bool is_new = false;
  for (std::size_t i = 0; i < is_kept_.size(); ++i) {
    const Blueprint::Operation& operation = blueprint_.operations()[i];
    if (is_kept_[i] || operation.outputs.empty()) continue;
    is_kept_[i] = holds_origin(operation, origin) ||
                  std::ranges::any_of(operation.inputs, [&](int tensor) { return is_kept(tensor); });
    is_new = is_new || is_kept_[i];
  }
  return is_new && std::ranges::all_of(needed(), [](const auto* operation) { return is_all_standard(*operation); });
}

std::vector<const Blueprint::Operation*> KeptNodes::needed() const {
  std::set<int> tensors;
  for (const ValueInfo& output : blueprint_.outputs) tensors.insert(blueprint_.at(output.name));
  std::vector<const Blueprint::Operation*> operations;
  for (const Blueprint::Operation& operation : blueprint_.operations() | std::views::reverse) {
    if (std::ranges::none_of(operation.outputs,
                             [&](int tensor) { return is_kept(tensor) && tensors.contains(tensor); })) {
      continue;
    }
    operations.push_back(&operation);
    tensors.insert(operation.inputs.begin(), operation.inputs.end());
  }
  std::ranges::reverse(operations);
  return operations;
}

Names KeptNodes::wanted() const {
  std::set<int> tensors;
  for (const ValueInfo& output : blueprint_.outputs) tensors.insert(blueprint_.at(output.name));
  for (const Blueprint::Operation* operation : needed()) {
    tensors.insert(operation->inputs.begin(), operation->inputs.end());
  }
  Names names;
  for (const int tensor : tensors) {
    if (tensor == Blueprint::kAbsent || is_kept(tensor)) continue;
    if (blueprint_.tensors()[tensor].maker != Blueprint::kAbsent) names.push_back(blueprint_.tensors()[tensor].name);
  }
  return names;
}

void KeptNodes::write(Exporter& exporter) const {
  std::unordered_map<std::string_view, const proto::Node*> makers;
  for (const proto::Node& node : model_.graph.nodes) {
    for (const std::string& output : node.outputs) makers[output] = &node;
  }
  std::vector<proto::Node> nodes;
  for (const Blueprint::Operation* operation : needed()) {
    nodes.push_back(*makers.at(blueprint_.tensors()[std::ranges::max(operation->outputs)].name));
    if (!operation->op->since.domain.empty()) continue;
    exporter.scope.opset.need(operation->opset, operation->origin->description + ", which is exported as it is,");
  }
  Emitter out(exporter.scope, exporter.result.graph);
  const auto upgrade_all = [&](std::vector<proto::Node>& some) {
    for (proto::Node& node : some) {
      upgrade(node, proto::opset_version(model_, ""), exporter.scope.opset.version(), out);
      if (!node.domain.empty()) {
        proto::import_domain(exporter.result, node.domain, proto::opset_version(model_, node.domain));
      }
    }
  };
  upgrade_all(nodes);
  for (proto::Graph* body : proto::subgraphs(nodes)) upgrade_all(body->nodes);
  std::ranges::move(nodes, std::back_inserter(exporter.result.graph.nodes));
}

}  // namespace intaglio
