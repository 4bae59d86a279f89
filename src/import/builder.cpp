#include "intaglio/builder.h"

#include "base/text.h"
#include "import/inference.h"
#include "import/registry.h"
#include "model/values.h"

namespace intaglio {

struct Builder::Draft {
  proto::Model model;
  std::unordered_set<std::string> names;
  std::unordered_map<std::string, DType> dtypes;
  /// The names that we made up. Each gives way to the name of the first output that it becomes.
  std::unordered_set<std::string> provisional;
  std::unordered_map<std::string, std::string> renamed;

  void declare(const std::string& name, DType dtype) {
    if (name.empty() || !names.insert(name).second) fail<OptionError>("the name {} is empty or taken", quote(name));
    dtypes[name] = dtype;
  }
};

namespace {

constexpr std::int64_t kFirstWithCastLike = 15;

/// The first version of the file format that has the opset, and in which initializers need not be inputs.
std::int64_t ir_version_for(std::int64_t opset) {
  return opset <= 18 ? 8 : opset <= 20 ? 9 : opset <= 22 ? 10 : opset == 23 ? 11 : opset == 24 ? 12 : 13;
}

/// Lets whole numbers stand where the operator wants real ones.
Attribute as_declared(const Operator* op, const std::string& name, const Attribute& value) {
  if (!op) return value;
  const auto rule = std::ranges::find(op->definition.attributes, name, &AttributeRule::name);
  if (rule == op->definition.attributes.end()) return value;
  const auto* integer = std::get_if<std::int64_t>(&value);
  const auto* ints = std::get_if<Ints>(&value);
  if (integer && std::holds_alternative<double>(rule->value)) return static_cast<double>(*integer);
  if (ints && std::holds_alternative<Reals>(rule->value)) return Reals(ints->begin(), ints->end());
  return value;
}

}  // namespace

DType Builder::Value::dtype() const { return draft_ ? draft_->dtypes[name_] : DType::Undefined; }

Builder Builder::Value::builder() const {
  if (!draft_) fail<OptionError>("an operand is missing");
  return Builder(draft_);
}

Builder::Value Builder::Value::op(const std::string& type, const Value& other) const {
  return builder().op(type, {*this, other});
}

Builder::Value Builder::Value::scalar(double number) const {
  const Tensor exact = Tensor::scalar(number);
  if (!is_supported(dtype())) {
    if (draft_ && proto::opset_version(draft_->model, "") < kFirstWithCastLike) {
      fail<OptionError>("the type of {} is not known here, so give {} as an array of that type", quote(name_), number);
    }
    return builder().constant(exact).op("CastLike", *this);
  }
  if (!is_float(dtype()) && exact.cast(dtype()).item<double>() != number) {
    fail<OptionError>("{} is {}, which cannot hold {}", quote(name_), dtype(), number);
  }
  return builder().constant(exact.cast(dtype()));
}

Builder::Builder(std::int64_t opset) : draft_(std::make_shared<Draft>()) {
  if (opset < 1 || opset > kNewestOpset) {
    fail<OptionError>("the opset must be from 1 to {}, not {}", kNewestOpset, opset);
  }
  draft_->model.ir_version = ir_version_for(opset);
  draft_->model.producer_name = "intaglio";
  draft_->model.graph.name = "main";
  proto::import_domain(draft_->model, "", opset);
}

Builder::Builder(const Model& model) : draft_(std::make_shared<Draft>(Draft{.model = model.content()})) {
  const proto::Graph& graph = draft_->model.graph;
  for (const std::string& name : proto::tensor_names(graph)) draft_->declare(name, DType::Undefined);
  for (const ValueInfo& output : model.outputs()) draft_->dtypes[output.name] = output.dtype;
  try {
    const Blueprint blueprint(model);
    for (const Blueprint::NamedTensor& tensor : blueprint.tensors()) {
      if (tensor.dtype != DType::Undefined) draft_->dtypes[tensor.name] = tensor.dtype;
    }
  } catch (const ModelError&) {  // NOLINT(bugprone-empty-catch): a model that we cannot run can still be edited
  }
}

Builder::Value Builder::input(const std::string& name, DType dtype, const Dimensions& shape) {
  draft_->declare(name, dtype);
  draft_->model.graph.inputs.push_back(proto::encode(ValueInfo{name, dtype, shape}));
  return {draft_, name};
}

Builder::Value Builder::weight(const std::string& name, const Tensor& values) {
  draft_->declare(name, values.dtype());
  proto::add_initializer(draft_->model, proto::encode(name, values.clone()));
  return {draft_, name};
}

Builder::Value Builder::constant(const Tensor& values) { return op("Constant", {}, {{"value", values}}); }

Builder::Value Builder::value(const std::string& name) const {
  if (!draft_->names.contains(name)) {
    fail<OptionError>("the model has no tensor {}. {}", quote(name),
                      suggestion(name, proto::tensor_names(draft_->model.graph)));
  }
  return {draft_, name};
}

Builder::Value Builder::op(const std::string& type, const std::vector<Value>& inputs, const Attributes& attributes) {
  return node(type, inputs, attributes, {})[0];
}

std::vector<Builder::Value> Builder::node(const std::string& type, const std::vector<Value>& inputs,
                                          const Attributes& attributes, const NodeOptions& options) {
  if (options.outputs < 1) fail<OptionError>("a node needs at least one output");
  proto::Node node;
  node.op_type = type;
  node.domain = options.domain;
  node.name = options.name;
  std::vector<DType> dtypes;
  for (const Value& input : inputs) {
    if (input.draft_ && input.draft_ != draft_) fail<OptionError>("{} belongs to another Builder", quote(input.name()));
    node.inputs.push_back(input.name());
    dtypes.push_back(input.dtype());
  }
  proto::import_domain(draft_->model, options.domain, 1);
  const Operator* op = builtin_operators().find(proto::canonical_domain(options.domain), type,
                                                proto::opset_version(draft_->model, options.domain));
  for (const auto& [name, value] : attributes) {
    node.attributes.push_back(proto::encode(name, as_declared(op, name, value)));
  }

  std::vector<Value> outputs;
  for (int i = 0; i < options.outputs; ++i) {
    const std::string& name = node.outputs.emplace_back(
        proto::fresh_name(text("{}_{}", type, draft_->model.graph.nodes.size()), draft_->names));
    draft_->provisional.insert(name);
    outputs.push_back({draft_, name});
    // A definition gives the type of the first output, and any number of outputs are all alike.
    if (op && (i == 0 || op->definition.outputs == Definition::kAnyNumber)) {
      draft_->dtypes[name] = result_type(op->definition, dtypes, attributes);
    }
  }
  draft_->model.graph.nodes.push_back(std::move(node));
  return outputs;
}

Builder::Value Builder::output(const std::string& name, const Value& value) {
  if (value.draft_ != draft_) fail<OptionError>("the output {} is not a value of this Builder", quote(name));
  std::vector<proto::ValueInfo>& outputs = draft_->model.graph.outputs;
  if (std::ranges::find(outputs, name, &proto::ValueInfo::name) != outputs.end()) {
    fail<OptionError>("{} is an output already", quote(name));
  }
  if (name != value.name()) {
    draft_->declare(name, value.dtype());
    const std::string source =
        draft_->provisional.contains(value.name()) ? value.name() : op("Identity", {value}).name();
    draft_->renamed[source] = name;
    draft_->provisional.erase(source);
  }
  draft_->provisional.erase(value.name());
  outputs.push_back(proto::encode(ValueInfo{name, value.dtype()}));
  return {draft_, name};
}

Model Builder::build() const {
  proto::Model model = draft_->model;
  for (proto::Node& node : model.graph.nodes) {
    for (Names* names : {&node.inputs, &node.outputs}) {
      for (std::string& name : *names) name = draft_->renamed.contains(name) ? draft_->renamed.at(name) : name;
    }
  }
  declare_outputs(model);
  return Model(std::move(model));
}

}  // namespace intaglio
