#include "train/provenance.h"

#include <algorithm>

#include "base/text.h"

namespace intaglio {
namespace {

std::string_view entry_of(const std::vector<proto::Entry>& metadata, std::string_view key) {
  const auto found = std::ranges::find(metadata, key, &proto::Entry::key);
  return found == metadata.end() ? std::string_view() : found->value;
}

Names split_at(std::string_view whole, char separator) {
  Names parts;
  for (std::size_t start = 0; start <= whole.size(); start += parts.back().size() + 1) {
    parts.emplace_back(whole.substr(start, whole.find(separator, start) - start));
  }
  return parts;
}

/// The strings in Python's form of a list.
Names quoted_in(std::string_view list) {
  const Names parts = split_at(list, '\'');
  Names strings;
  for (std::size_t i = 1; i < parts.size(); i += 2) strings.push_back(parts[i]);
  return strings;
}

std::string dotted(std::string_view name) {
  std::string result(name);
  std::ranges::replace(result, '/', '.');
  return result;
}

std::string as_alias(std::string_view name) { return dotted(name.substr(name.starts_with('/') ? 1 : 0)); }

Names folded_sources(const proto::ValueInfo& info) {
  return quoted_in(entry_of(info.metadata, "pkg.onnxscript.optimizer.folded_from"));
}

/// The placeholder of each parameter, from lines such as: p_fc_weight: PARAMETER target='fc.weight'
std::map<std::string, std::string> parameters_in(const proto::Graph& graph) {
  std::map<std::string, std::string> parameters;
  for (const std::string& line :
       split_at(entry_of(graph.metadata, "pkg.torch.export.ExportedProgram.graph_signature"), '\n')) {
    const std::size_t end = line.find(": PARAMETER ");
    for (const std::string& name : end == std::string::npos ? Names() : quoted_in(line)) {
      parameters[name] = line.substr(0, end);
    }
  }
  return parameters;
}

}  // namespace

// A Sequential is repeated: /layer1/layer1.0/conv/Conv.
Names modules_in_name(std::string_view name) {
  const Names parts = split_at(name, '/');
  Names paths;
  std::string path;
  for (std::size_t i = 0; i + 1 < parts.size(); ++i) {
    if (parts[i].empty()) continue;
    const bool repeats = i > 0 && !parts[i - 1].empty() && parts[i].starts_with(parts[i - 1] + ".");
    path += repeats ? parts[i].substr(parts[i - 1].size()) : (path.empty() ? "" : ".") + parts[i];
    paths.push_back(path);
  }
  return paths;
}

Names recorded_operands(const proto::Node& node) {
  Names operands;
  for (const std::string& part : split_at(entry_of(node.metadata, "pkg.torch.onnx.fx_node"), '%')) {
    if (part.starts_with("p_")) operands.push_back(part.substr(0, part.find_first_of(",)]} ")));
  }
  return operands;
}

std::set<std::string> merged_parameters(const proto::Graph& graph) {
  std::map<std::string, std::string> parameters = parameters_in(graph);
  for (const proto::Tensor& initializer : graph.initializers) parameters.erase(initializer.name);
  for (const proto::ValueInfo& info : graph.value_info) {
    for (const std::string& source : folded_sources(info)) parameters.erase(source);
  }
  std::set<std::string> placeholders;
  for (const auto& [name, placeholder] : parameters) placeholders.insert(placeholder);
  return placeholders;
}

Names recorded_modules(const proto::Node& node) {
  Names paths = quoted_in(entry_of(node.metadata, "pkg.torch.onnx.name_scopes"));
  if (!paths.empty()) paths.pop_back();  // the name of the operation
  std::erase(paths, "");
  return paths;
}

Provenance::Provenance(const proto::Graph& graph, const Wiring& wiring) {
  for (const Wire& wire : wiring.wires()) {
    if (wire.is_initializer()) read_uses(wire);
  }
  read_metadata(graph);
}

void Provenance::read_uses(const Wire& weight) {
  Record& record = records_[weight.name];
  for (const auto& [link, input] : weight.uses_through(kWeightCarriers)) {
    // An exporter's Identity still has the name that a weight had.
    if (link->is({"Identity"})) record.aliases.insert(as_alias(link->output().name));
    if (!link->node->name.empty()) record.aliases.insert(as_alias(link->node->name));
    Names modules = recorded_modules(*link->node);
    if (modules.empty()) modules = modules_in_name(link->node->name);
    record.aliases.insert(modules.begin(), modules.end());
    if (modules.empty() || link->is(kWeightCarriers)) continue;
    if (record.module.empty()) record.module = modules.back();
    record.aliases.insert(modules.back() + "." + link->node->op_type);
    if (link->is({"MatMul", "Gemm", "Conv", "ConvTranspose", "MatMulInteger", "MatMulNBits"}) && input > 0) {
      if (input == 1) record.aliases.insert(modules.back() + ".weight");
      if (input == 2 && link->is({"Gemm", "Conv", "ConvTranspose"})) record.aliases.insert(modules.back() + ".bias");
    }
  }
}

void Provenance::read_metadata(const proto::Graph& graph) {
  const std::map<std::string, std::string> parameters = parameters_in(graph);
  // Fusing a batch normalisation gives a convolution a bias that is named after its weight.
  const auto is_trained = [&](const std::string& name) {
    return parameters.contains(name.ends_with(".weight_bias") ? name.substr(0, name.rfind('_')) : name);
  };
  for (const auto* list : {&graph.inputs, &graph.value_info}) {
    for (const proto::ValueInfo& info : *list) {
      if (!records_.contains(info.name)) continue;
      Record& record = records_.at(info.name);
      const Names sources = folded_sources(info);
      for (const std::string& source : sources) record.aliases.insert(as_alias(source));
      if (!sources.empty() && !parameters.empty()) {
        record.is_parameter = std::ranges::any_of(sources, is_trained);
      }
      const std::string_view kind = entry_of(info.metadata, "pkg.torch.export.graph_signature.InputSpec.kind");
      if (!kind.empty()) record.is_parameter = kind == "PARAMETER";
      if (const std::string_view name = entry_of(info.metadata, kNewWeight); !name.empty()) {
        record.aliases.insert(as_alias(name));
        record.is_parameter = record.is_new = true;
      }
    }
  }
}

bool Provenance::matches_name(std::string_view glob, std::string_view weight) {
  return matches_glob(dotted(glob), dotted(weight));
}

bool Provenance::matches(std::string_view glob, const std::string& weight) const {
  const std::string pattern = dotted(glob);
  return matches_name(glob, weight) || std::ranges::any_of(record_of(weight).aliases, [&](const std::string& alias) {
           return matches_glob(pattern, alias) || matches_glob(pattern, "." + alias);
         });
}

std::string Provenance::module_of(const std::string& weight) const {
  if (const std::size_t end = weight.rfind(".weight"); end != std::string::npos) return weight.substr(0, end);
  return record_of(weight).module.empty() ? weight : record_of(weight).module;
}

std::optional<bool> Provenance::is_parameter(const std::string& weight) const { return record_of(weight).is_parameter; }

void Provenance::add_adapter(const std::string& adapter, const std::string& weight) {
  Record record{.aliases = record_of(weight).aliases, .is_parameter = true, .is_new = true};
  std::erase_if(record.aliases, [](const std::string& alias) { return alias.ends_with(".weight"); });
  records_[adapter] = std::move(record);
}

void Provenance::add_copy(const std::string& copy, const std::string& original) {
  if (copy.starts_with(original)) records_[copy].aliases.insert(as_alias(original));
  // Parameters come before buffers, and of equal initializers the first is kept.
  if (is_parameter(original) == false) records_[copy].is_parameter = false;
}

void Provenance::merge(const std::string& weight, const std::string& other) {
  std::set<std::string>& aliases = records_[weight].aliases;
  aliases.insert(as_alias(other));
  aliases.insert(record_of(other).aliases.begin(), record_of(other).aliases.end());
}

const Provenance::Record& Provenance::record_of(const std::string& weight) const {
  static const Record none;
  const auto found = records_.find(weight);
  return found == records_.end() ? none : found->second;
}

}  // namespace intaglio
