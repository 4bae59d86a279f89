#include "train/wiring.h"

#include <algorithm>
#include <ranges>
#include <unordered_set>

#include "base/layout.h"
#include "base/text.h"
#include "model/values.h"

namespace intaglio {
namespace {

const Wire& absent_wire() {
  static const Wire absent;
  return absent;
}

}  // namespace

bool Wire::is_made_by(OperatorNames types) const { return maker != nullptr && maker->is(types); }

const Link* Wire::sole_reader(OperatorNames types) const {
  return uses.size() == 1 && uses[0].link->is(types) ? uses[0].link : nullptr;
}

const Wire& Wire::before(OperatorNames types) const {
  const Wire* wire = this;
  for (int steps = 0; steps < kLongestWalk && wire->is_made_by(types); ++steps) wire = &wire->maker->input(0);
  return *wire;
}

std::vector<Reader> Wire::uses_through(OperatorNames types) const {
  std::vector<Reader> found = uses;
  std::unordered_set<const Link*> passed;
  // NOLINTNEXTLINE(modernize-loop-convert): the list grows
  for (std::size_t next = 0; next < found.size(); ++next) {
    const auto [link, input] = found[next];
    if (input == 0 && link->is(types) && passed.insert(link).second) {
      found.insert(found.end(), link->output().uses.begin(), link->output().uses.end());
    }
  }
  return found;
}

std::vector<Reader> Wire::uses_after(OperatorNames types) const {
  std::vector<Reader> found = uses_through(types);
  std::erase_if(
      found, [&](const Reader& use) { return use.input == 0 && use.link->is(types) && !use.link->output().is_output; });
  return found;
}

bool Link::is(OperatorNames types) const { return contains(types, node->op_type); }
const Wire& Link::input(std::size_t i) const { return i < inputs.size() ? *inputs[i] : absent_wire(); }
const Wire& Link::output() const { return outputs.empty() ? absent_wire() : *outputs[0]; }

std::int64_t Link::integer(std::string_view attribute, std::int64_t otherwise) const {
  const proto::Attribute* found = proto::find_attribute(node->attributes, attribute);
  return found ? found->i.value_or(0) : otherwise;
}

Wiring::Wiring(proto::Model& model) {
  read(model.graph);
  for (const proto::ValueInfo& input : model.graph.inputs) {
    if (Wire& wire = resolve(input.name); !wire.stored) wire.declared = &input;
  }
}

std::unordered_set<std::string> Wiring::names() const {
  std::unordered_set<std::string> names;
  for (const Wire& wire : wires_) names.insert(wire.name);
  return names;
}

const Wire* Wiring::find(const std::string& name) const {
  const auto found = scopes_[0].find(name);
  return found == scopes_[0].end() ? nullptr : found->second;
}

const Wire& Wiring::at(std::string_view option, const std::string& name) const {
  if (const Wire* wire = find(name)) return *wire;
  Names names;
  for (const Wire& wire : wires_) {
    if (find(wire.name) == &wire) names.push_back(wire.name);
  }
  fail<OptionError>("{}: the model has no tensor {}. {}", option, quote(name), suggestion(name, names));
}

void Wiring::read(proto::Graph& graph) {
  scopes_.emplace_back();
  for (const std::string& name : proto::tensor_names(graph)) define(name);
  for (const proto::Tensor& initializer : graph.initializers) resolve(initializer.name).stored = &initializer;
  for (proto::Node& node : graph.nodes) {
    Link& link = links_.emplace_back(Link{&node, &graph});
    for (const std::string& name : node.inputs) {
      Wire& wire = resolve(name);
      wire.uses.push_back({&link, link.inputs.size()});
      link.inputs.push_back(&wire);
    }
    const proto::Attribute* value = link.is({"Constant"}) ? proto::find_attribute(node.attributes, "value") : nullptr;
    for (const std::string& name : node.outputs) {
      Wire& wire = resolve(name);
      wire.maker = &link;
      if (const std::optional<proto::Tensor>* tensor = value ? &value->t : nullptr; tensor && *tensor) {
        wire.stored = &**tensor;
      }
      link.outputs.push_back(&wire);
    }
    for (proto::Attribute& attribute : node.attributes) {
      for (proto::Graph& inner : attribute.g) {
        read(inner);
        scopes_.pop_back();
      }
    }
  }
  for (const proto::ValueInfo& output : graph.outputs) resolve(output.name).is_output = true;
}

Wire& Wiring::define(const std::string& name) { return *(scopes_.back()[name] = &wires_.emplace_back(Wire{name})); }

Wire& Wiring::resolve(const std::string& name) {
  for (Scope& scope : scopes_ | std::views::reverse) {
    if (const auto found = scope.find(name); found != scope.end()) return *found->second;
  }
  return wires_.emplace_back(Wire{name});
}

}  // namespace intaglio
