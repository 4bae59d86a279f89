#include "train/lora.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "base/element.h"
#include "base/random.h"
#include "base/text.h"
#include "model/values.h"
#include "train/linear.h"

namespace intaglio {
namespace {

constexpr std::int64_t kGreatestRank = 1 << 16;

std::vector<Linear> adaptable_layers(const Wiring& wiring) {
  std::vector<Linear> layers;
  for (const Link& link : wiring.links()) {
    if (const auto layer = as_linear(link); layer && layer->weight->is_initializer()) layers.push_back(*layer);
  }
  return layers;
}

void check_lora(const LoRA& lora, const std::vector<Linear>& layers, const Provenance& provenance) {
  if (lora.rank < 1 || lora.rank > kGreatestRank) {
    fail<OptionError>("lora: the rank must be from 1 to {}, not {}", kGreatestRank, lora.rank);
  }
  if (!std::isfinite(lora.alpha) || lora.alpha <= 0) {
    fail<OptionError>("lora: alpha must be positive, not {}", lora.alpha);
  }
  if (lora.targets.empty()) fail<OptionError>("lora: it needs the names of some layers, or \"*\" for all");
  for (const std::string& glob : lora.targets) {
    const auto matches = [&](const Linear& layer) { return provenance.matches(glob, layer.weight->name); };
    if (std::ranges::any_of(layers, matches)) continue;
    Names modules;
    for (const Linear& layer : layers) modules.push_back(provenance.module_of(layer.weight->name));
    fail<OptionError>("lora: {} matches no MatMul or Gemm with a weight. {}", quote(glob), suggestion(glob, modules));
  }
}

/// Whether a change of the stored weight would reach the layers like `layer`, and nothing else.
bool can_merge(const Linear& layer) {
  return !layer.weight->is_output &&
         std::ranges::all_of(layer.weight->uses_after(kWeightCarriers), [&](const Reader& use) {
           const std::optional<Linear> other = as_linear(*use.link);
           return use.input == 1 && other && other->is_plain && other->is_transposed == layer.is_transposed;
         });
}

/// The nodes that take the place of a layer's last one.
class AdaptedLayer {
 public:
  AdaptedLayer(const Linear& layer, const Adapter& adapter, std::int64_t opset, std::unordered_set<std::string>& taken)
      : y_(layer.last->output().name), taken_(taken) {
    const auto operand = [&](std::size_t i) { return layer.last->input(i).name; };
    std::string x = layer.is_static() ? add("DequantizeLinear", {operand(0), operand(1), operand(2)}) : layer.x->name;
    const std::string base = add_base(*layer.last);
    if (layer.transposes_x) x = add("Transpose", {x});
    const std::string scale =
        add("Constant", {}, {proto::encode("value", Attribute(scalar_of(layer.dtype, adapter.scale * layer.factor)))});
    const std::string thin = add("Mul", {add("MatMul", {x, adapter.a}), scale});
    if (opset < 7) nodes.back().attributes.push_back(proto::encode("broadcast", std::int64_t{1}));
    const std::string sum = add("Add", {base, add("MatMul", {thin, adapter.b})});
    const std::size_t y_scale = layer.last->is({"QGemm"}) ? 7 : 6;
    if (layer.is_static() && !operand(y_scale).empty()) {
      add("QuantizeLinear", {sum, operand(y_scale), operand(y_scale + 1)});
    }
    nodes.back().outputs = {y_};
  }

  std::vector<proto::Node> nodes;

 private:
  std::string add(std::string type, Names inputs, std::vector<proto::Attribute> attributes = {}) {
    return add({.inputs = std::move(inputs), .op_type = std::move(type), .attributes = std::move(attributes)});
  }

  std::string add(proto::Node node) {
    node.outputs = {proto::fresh_name(text("{}/lora/{}", y_, node.op_type), taken_)};
    return nodes.emplace_back(std::move(node)).outputs[0];
  }

  /// The layer's own result as real numbers. To round it before the sum would hide a small change.
  std::string add_base(const Link& last) {
    const auto operand = [&](std::size_t i) { return last.input(i).name; };
    if (last.is({"QLinearMatMul"})) {
      const std::string sums = add("MatMulInteger", {operand(0), operand(3), operand(2), operand(5)});
      const std::string reals = add("Cast", {sums}, {proto::encode("to", static_cast<std::int64_t>(DType::Float32))});
      return add("Mul", {reals, add("Mul", {operand(1), operand(4)})});
    }
    proto::Node node = *last.node;
    if (last.is({"QGemm"})) node.inputs.resize(std::min<std::size_t>(node.inputs.size(), 7));
    return add(std::move(node));
  }

  std::string y_;
  std::unordered_set<std::string>& taken_;
};

}  // namespace

Tensor Adapter::merged(const TensorMap& weights) const {
  const Tensor& stored = weights.at(weight);
  const std::int64_t rank = initial_a.shape()[1];
  // Either way round, a row of the stored weight gains a sum of rows of `right`.
  const auto left = (is_transposed ? transposed(weights.at(b)) : weights.at(a)).to_vector<double>();
  const auto right = (is_transposed ? transposed(weights.at(a)) : weights.at(b)).to_vector<double>();
  Tensor sum = stored.dtype() == DType::Float64 ? stored.clone() : stored.cast(DType::Float64);
  const std::int64_t width = stored.shape()[1];
  for (std::int64_t row = 0; row < stored.shape()[0]; ++row) {
    double* out = sum.values<double>().data() + (row * width);
    for (std::int64_t k = 0; k < rank; ++k) {
      const double factor = scale * left[(row * rank) + k];
      for (std::int64_t column = 0; column < width; ++column) out[column] += factor * right[(k * width) + column];
    }
  }
  return sum.cast(stored.dtype());
}

std::vector<Adapter> plan_adapters(const Wiring& wiring, const Provenance& provenance, const LoRA& lora,
                                   std::uint64_t seed) {
  const std::vector<Linear> layers = adaptable_layers(wiring);
  check_lora(lora, layers, provenance);
  std::unordered_set<std::string> taken = wiring.names();
  std::unordered_map<std::string, int> definitions;
  for (const Wire& wire : wiring.wires()) ++definitions[wire.name];
  std::set<std::pair<std::string, bool>> adapted;
  std::vector<Adapter> adapters;
  for (const Linear& layer : layers) {
    const std::string& name = layer.weight->name;
    const auto matches = [&](const std::string& glob) { return provenance.matches(glob, name); };
    // A new head is trained whole.
    if (provenance.is_new(name) || std::ranges::none_of(lora.targets, matches)) continue;
    if (!adapted.emplace(name, layer.is_transposed).second) continue;
    const std::string module = provenance.module_of(name);
    const std::string stem = taken.contains(module + ".lora_A") ? name : module;
    adapters.push_back({.weight = name,
                        .is_transposed = layer.is_transposed,
                        .a = proto::fresh_name(stem + ".lora_A", taken),
                        .b = proto::fresh_name(stem + ".lora_B", taken),
                        .initial_a = initial_weights({layer.dtype, {layer.rows, lora.rank}}, layer.rows,
                                                     random_bits(seed, adapted.size())),
                        .initial_b = Tensor::zeros({layer.dtype, {lora.rank, layer.columns}}),
                        .scale = lora.alpha / static_cast<double>(lora.rank),
                        // Branches may each have a weight of that name, which then is not one that can be stored.
                        .merges = (wiring.find(name) == layer.weight || definitions[name] == 1) && can_merge(layer)});
  }
  return adapters;
}

void attach_adapters(proto::Model& model, std::span<const Adapter> adapters) {
  std::map<std::pair<std::string, bool>, const Adapter*> by_weight;
  for (const Adapter& adapter : adapters) by_weight[{adapter.weight, adapter.is_transposed}] = &adapter;
  const Wiring wiring(model);
  std::unordered_set<std::string> taken = wiring.names();
  std::unordered_map<const proto::Node*, std::vector<proto::Node>> replacements;
  for (const Linear& layer : adaptable_layers(wiring)) {
    const auto found = by_weight.find({layer.weight->name, layer.is_transposed});
    if (found == by_weight.end()) continue;
    replacements[layer.last->node] = AdaptedLayer(layer, *found->second, proto::opset_version(model, ""), taken).nodes;
  }
  std::vector<proto::Graph*> graphs = proto::subgraphs(model.graph.nodes);
  graphs.insert(graphs.begin(), &model.graph);
  for (proto::Graph* graph : graphs | std::views::reverse) {
    std::vector<proto::Node> nodes;
    for (proto::Node& node : graph->nodes) {
      if (auto replacement = replacements.extract(&node)) {
        std::ranges::move(replacement.mapped(), std::back_inserter(nodes));
      } else {
        nodes.push_back(std::move(node));
      }
    }
    graph->nodes = std::move(nodes);
  }
  for (const Adapter& adapter : adapters) {
    proto::add_initializer(model, proto::encode(adapter.a, adapter.initial_a));
    proto::add_initializer(model, proto::encode(adapter.b, adapter.initial_b));
  }
}

}  // namespace intaglio
