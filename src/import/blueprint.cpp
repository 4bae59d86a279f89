#include "import/blueprint.h"

#include <set>

#include "base/element.h"
#include "base/text.h"
#include "import/registry.h"
#include "model/values.h"

namespace intaglio {
namespace {

std::string operator_name(const proto::Node& node, std::int64_t version) {
  const std::string_view domain = proto::canonical_domain(node.domain);
  return text("{}{}{}-{}", escaped(domain), domain.empty() ? "" : ".", escaped(node.op_type), version);
}

std::string describe(const proto::Node& node, std::int64_t version) {
  const bool is_named = !node.name.empty() || node.outputs.empty();
  return text("{} {} ({})", is_named ? "node" : "the node that makes", quote(is_named ? node.name : node.outputs[0]),
              operator_name(node, version));
}

/// The operator of each node. All those that are missing are named in one error.
std::vector<const Operator*> find_operators(const proto::Model& model) {
  if (const std::int64_t opset = proto::opset_version(model, ""); opset > kNewestOpset) {
    fail("the model is at opset {}, and the newest that this version of intaglio knows is {}", opset, kNewestOpset);
  }
  std::vector<const Operator*> operators;
  std::set<std::string> missing;
  for (const proto::Node& node : model.graph.nodes) {
    const std::int64_t opset = proto::opset_version(model, node.domain);
    operators.push_back(builtin_operators().find(proto::canonical_domain(node.domain), node.op_type, opset));
    if (!operators.back()) {
      missing.insert(operator_name(node, opset) + (opset == 0 ? " (its domain is not imported)" : ""));
    }
  }
  if (!missing.empty()) fail("these operators are not supported: {}", joined({missing.begin(), missing.end()}));
  return operators;
}

void check_arity(const Definition& definition, const proto::Node& node) {
  const std::vector<InputRule>& rules = definition.inputs;
  const bool is_variadic = !rules.empty() && rules.back().arity == Arity::Variadic;
  if (!is_variadic && node.inputs.size() > rules.size()) {
    fail("it has {} inputs, and takes at most {}", node.inputs.size(), rules.size());
  }
  for (std::size_t i = 0; i < std::max(rules.size(), node.inputs.size()); ++i) {
    const InputRule& rule = rule_for(definition, i);
    if (rule.arity != Arity::Optional && (i >= node.inputs.size() || node.inputs[i].empty())) {
      fail("the input {} is missing", rule.name);
    }
  }
  if (node.outputs.empty()) fail("it has no output");
  if (node.outputs.size() > definition.outputs) {
    fail("it has {} outputs, and gives at most {}", node.outputs.size(), definition.outputs);
  }
}

Attributes attributes_of(const proto::Node& node) {
  Attributes attributes;
  for (const proto::Attribute& attribute : node.attributes) attributes.set(attribute.name, proto::decode(attribute));
  return attributes;
}

}  // namespace

Blueprint::Blueprint(const Model& model, const std::map<std::string, double>& priorities) {
  const proto::Graph& graph = model.content().graph;
  for (const proto::ValueInfo& input : graph.inputs) {
    NamedTensor& tensor = tensors_[define(input.name)];
    tensor.dtype = tensor.declared.emplace(proto::decode(input)).dtype;
  }
  for (const proto::Tensor& initializer : graph.initializers) {
    NamedTensor& tensor =
        tensors_[numbers_.contains(initializer.name) ? numbers_[initializer.name] : define(initializer.name)];
    tensor.is_initializer = true;
    tensor.dtype = proto::dtype_numbered(initializer.data_type);
  }
  add_operations(model, priorities);
  for (const proto::ValueInfo& output : graph.outputs) {
    if (find(output.name) == kAbsent) fail("nothing makes the output {}", quote(output.name));
  }
  sort_operations();
  check_types_known_at_load();
}

int Blueprint::find(const std::string& name) const {
  const auto found = numbers_.find(name);
  return found == numbers_.end() ? kAbsent : found->second;
}

int Blueprint::at(const std::string& name) const {
  if (const int number = find(name); number != kAbsent) return number;
  Names names;
  for (const NamedTensor& tensor : tensors_) names.push_back(tensor.name);
  fail<InputError>("the model has no tensor {}. {}", quote(name), suggestion(name, names));
}

int Blueprint::define(const std::string& name) {
  const auto number = static_cast<int>(tensors_.size());
  if (!numbers_.emplace(name, number).second) fail("the tensor {} is defined twice", quote(name));
  tensors_.push_back({name});
  return number;
}

void Blueprint::add_operations(const Model& model, const std::map<std::string, double>& priorities) {
  const std::vector<proto::Node>& nodes = model.content().graph.nodes;
  std::map<std::string, double> unused = priorities;
  for (const Operator* op : find_operators(model.content())) {
    const auto number = static_cast<int>(operations_.size());
    const proto::Node& node = nodes[number];
    const std::int64_t opset = proto::opset_version(model.content(), node.domain);
    Origin origin{describe(node, opset)};
    const auto take_priority = [&](const std::string& name) {
      if (priorities.contains(name)) origin.in_place_priority = priorities.at(name);
      unused.erase(name);
    };
    take_priority(node.name);
    std::ranges::for_each(node.outputs, take_priority);
    Operation& operation = operations_.emplace_back(
        Operation{.op = op, .opset = opset, .origin = std::make_shared<Origin>(origin), .number = number});
    for (const std::string& name : node.outputs) {
      operation.outputs.push_back(name.empty() ? kAbsent : define(name));
      if (!name.empty()) tensors_.back().maker = number;
    }
  }
  if (!unused.empty()) fail<OptionError>("in_place_priority: the model has no node {}", quote(unused.begin()->first));

  for (Operation& operation : operations_) {
    const proto::Node& node = nodes[operation.number];
    located([&] { return operation.origin->description; },
            [&] {
              check_arity(operation.op->definition, node);
              operation.attributes = completed(operation.op->definition, attributes_of(node));
              for (const std::string& name : node.inputs) {
                if (!name.empty() && find(name) == kAbsent) fail("nothing makes its input {}", quote(name));
                operation.inputs.push_back(name.empty() ? kAbsent : find(name));
              }
            });
    if (node.domain != proto::kOwnDomain) continue;
    for (std::size_t i = 2; i < operation.inputs.size(); ++i) tensors_[operation.inputs[i]].has_gradient = true;
  }
}

void Blueprint::sort_operations() {
  enum class Visit : std::uint8_t { Not, Open, Done };
  std::vector<Visit> visits(operations_.size());
  std::vector<Operation> sorted;
  std::vector<std::pair<int, std::size_t>> stack;
  const auto enter = [&](int number) {
    if (number == kAbsent || visits[number] == Visit::Done) return;
    if (visits[number] == Visit::Open) {
      fail("the graph has a cycle, through {}", operations_[number].origin->description);
    }
    visits[number] = Visit::Open;
    stack.emplace_back(number, 0);
  };
  for (int start = 0; start < std::ssize(operations_); ++start) {
    for (enter(start); !stack.empty();) {
      const int number = stack.back().first;
      if (const std::size_t next = stack.back().second++; next < operations_[number].inputs.size()) {
        const int input = operations_[number].inputs[next];
        enter(input == kAbsent ? kAbsent : tensors_[input].maker);
      } else {
        visits[number] = Visit::Done;
        sorted.push_back(std::move(operations_[number]));
        stack.pop_back();
      }
    }
  }
  operations_ = std::move(sorted);
  for (int place = 0; place < std::ssize(operations_); ++place) {
    for (const int output : operations_[place].outputs) {
      if (output != kAbsent) tensors_[output].maker = place;
    }
  }
}

void Blueprint::check_types_known_at_load() {
  for (const Operation& operation : operations_) {
    std::vector<DType> dtypes;
    for (const int input : operation.inputs) {
      dtypes.push_back(input == kAbsent ? DType::Undefined : tensors_[input].dtype);
    }
    located([&] { return operation.origin->description; },
            [&] {
              check_types(operation.op->definition, dtypes);
              const DType result = result_type(operation.op->definition, dtypes, operation.attributes);
              if (result != DType::Undefined && !is_supported(result)) refuse_dtype(result);
              if (operation.outputs[0] != kAbsent) tensors_[operation.outputs[0]].dtype = result;
            });
  }
}

}  // namespace intaglio
