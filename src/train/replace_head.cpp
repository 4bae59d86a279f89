#include <algorithm>

#include "base/random.h"
#include "base/text.h"
#include "intaglio/tuning.h"
#include "model/expand.h"
#include "model/values.h"
#include "train/linear.h"
#include "train/surgery.h"

namespace intaglio {
namespace {

/// What may follow a model's last layer, and keeps its classes.
const OperatorNames kAfterHead = {
    "Softmax",         "LogSoftmax", "Sigmoid", "Relu",        "Identity",          "Cast",          "Dropout",
    "Flatten",         "Reshape",    "Squeeze", "Unsqueeze",   "Transpose",         "ReduceMean",    "Resize",
    "Upsample",        "Div",        "Mul",     "AveragePool", "GlobalAveragePool", "GlobalMaxPool", "QuantizeLinear",
    "DequantizeLinear"};

/// A model's last layer: a linear one, or a convolution.
struct Head {
  const Link* product = nullptr;
  /// The node that makes its result, with the bias.
  const Link* last = nullptr;
  std::optional<Linear> linear;
  const Wire* weight = nullptr;
  const Wire* bias = nullptr;
  DType dtype = DType::Undefined;
  /// The new weight's shape has the number of classes at `class_axis`.
  Shape shape;
  std::size_t class_axis = 0;

  std::int64_t classes() const { return shape[class_axis]; }
};

std::optional<Head> as_head(const Link& link) {
  Head head{.product = &link, .last = &link, .linear = as_linear(link)};
  if (const std::optional<Linear>& layer = head.linear; layer && !layer->is_static()) {
    const bool is_transposed = link.is({"Gemm"}) && link.integer("transB") != 0;
    head.last = layer->last;
    head.weight = layer->weight;
    head.dtype = layer->dtype;
    head.shape = is_transposed ? Shape{layer->columns, layer->rows} : Shape{layer->rows, layer->columns};
    head.class_axis = is_transposed ? 0 : 1;
  } else if (link.is({"Conv"}) && link.integer("group", 1) == 1) {
    head.weight = &link.input(1).before({"Identity", "DequantizeLinear"});
    if (!head.weight->stored || head.weight->stored->dims.size() < 3) return std::nullopt;
    const DType stored = proto::dtype_numbered(head.weight->stored->data_type);
    head.dtype = is_float(stored) ? stored : DType::Float32;
    head.shape = head.weight->stored->dims;
  } else {
    return std::nullopt;
  }
  if (link.is({"Gemm", "Conv"}) && link.input(2).stored) head.bias = &link.input(2);
  if (const Link* sum = head.last->output().sole_reader({"Add"}); sum && !head.last->output().is_output) {
    const Wire& term = sum->input(&sum->input(0) == &head.last->output() ? 1 : 0).before(kWeightCarriers);
    if (term.stored) head.bias = &term;
    if (term.stored) head.last = sum;
  }
  return head;
}

/// The head's result, and all that keeps its classes.
std::vector<const Wire*> wires_after(const Head& head) {
  std::vector<const Wire*> wires{&head.last->output()};
  for (const auto& [link, input] : wires[0]->uses_through(kAfterHead)) {
    const bool is_gated = link->is({"Mul", "Div"}) && !link->input(1).before({"Identity"}).stored;
    if (input == 0 && link->is(kAfterHead) && !is_gated) wires.push_back(&link->output());
  }
  return wires;
}

Head find_head(const proto::Model& model, const Wiring& wiring, const std::string& output) {
  if (!output.empty()) wiring.at("output", output);
  std::vector<Head> heads;
  Names outputs;
  for (const Link& link : wiring.links()) {
    const std::optional<Head> head = link.graph == &model.graph ? as_head(link) : std::nullopt;
    if (!head) continue;
    const std::vector<const Wire*> after = wires_after(*head);
    const auto reached = std::ranges::find_if(
        after, [&](const Wire* wire) { return output.empty() ? wire->is_output : wire->name == output; });
    if (reached == after.end()) continue;
    if ((*reached)->name == "logits") return *head;
    heads.push_back(*head);
    outputs.push_back((*reached)->name);
  }
  if (heads.empty()) {
    fail<OptionError>("{} does not end in a MatMul, Gemm or Conv with a weight. Use cut and add_head.",
                      output.empty() ? "the model" : quote(output));
  }
  if (heads.size() > 1) {
    fail<OptionError>("the model has several heads, so choose one with output=: {}", listed(outputs));
  }
  return heads[0];
}

/// Where the classes are among some sizes: second after a convolution, and otherwise as late as can be.
template <class Size>
Size* place_of_classes(std::vector<Size>& sizes, const Head& head) {
  const Size classes{head.classes()};
  if (!head.linear && sizes.size() > 1 && sizes[1] == classes) return &sizes[1];
  const auto found = std::find(sizes.rbegin(), sizes.rend(), classes);
  return found == sizes.rend() ? nullptr : &*found;
}

/// Edits are made in place, and what is to be added waits until the wiring is no longer needed.
class HeadReplacer {
 public:
  HeadReplacer(proto::Model& model, const ReplaceHeadOptions& options)
      : model_(model), options_(options), taken_(Wiring(model).names()) {}

  void run() {
    const Wiring wiring(model_);
    const Head head = find_head(model_, wiring, options_.output);
    const std::int64_t inputs = element_count(head.shape) / std::max<std::int64_t>(head.classes(), 1);
    check_classes(options_.num_classes, inputs);
    for (const Wire* wire : wires_after(head)) follow_classes(*wire, head);

    Shape shape = head.shape;
    shape[head.class_axis] = options_.num_classes;
    const Names names{name_for(head.weight, "head.weight"), name_for(head.bias, "head.bias")};
    const Tensors values{initial_weights({head.dtype, shape}, inputs, random_bits(options_.seed, 0)),
                         Tensor::zeros({head.dtype, {options_.num_classes}})};
    const Names stand_ins{proto::fresh_name("new weight", taken_), proto::fresh_name("new bias", taken_)};
    const std::vector<proto::Node> layer = new_layer(head, stand_ins);
    std::vector<proto::Node>& nodes = model_.graph.nodes;
    nodes.insert(nodes.erase(nodes.begin() + (head.last->node - nodes.data())), layer.begin(), layer.end());
    remove_unused(model_);

    for (proto::Tensor& sizes : new_sizes_) proto::add_initializer(model_, std::move(sizes));
    taken_ = Wiring(model_).names();
    for (std::size_t i = 0; i < names.size(); ++i) {
      const std::string alias = i == 0 ? "head.weight" : "head.bias";
      // An old weight that something else uses keeps its name.
      const std::string name = proto::fresh_name(taken_.contains(names[i]) ? alias : names[i], taken_);
      for (proto::Node& node : nodes) std::ranges::replace(node.inputs, stand_ins[i], name);
      proto::add_initializer(model_, proto::encode(name, values[i]));
      mark_new(model_, name, alias);
    }
  }

 private:
  static std::string name_for(const Wire* old, const std::string& otherwise) {
    const bool is_real =
        old != nullptr && old->is_initializer() && is_float(proto::dtype_numbered(old->stored->data_type));
    return is_real ? old->name : otherwise;
  }

  std::vector<proto::Node> new_layer(const Head& head, const Names& weights) {
    proto::Node product = *head.product->node;
    product.outputs = {head.last->output().name};
    if (head.product->is({"Gemm", "Conv"})) {
      product.inputs = {head.product->input(0).name, weights[0], weights[1]};
      std::erase_if(product.attributes, [](const proto::Attribute& each) { return each.name == "beta"; });
      return {product};
    }
    proto::Node sum{.inputs = {proto::fresh_name(product.outputs[0] + "/product", taken_), weights[1]},
                    .outputs = product.outputs,
                    .op_type = "Add"};
    if (head.last->is({"Add"})) sum.name = head.last->node->name;
    if (proto::opset_version(model_, "") < 7) sum.attributes.push_back(proto::encode("broadcast", std::int64_t{1}));
    sum.metadata = product.metadata;
    product = {.inputs = {head.linear ? head.linear->x->name : "", weights[0]},
               .outputs = {sum.inputs[0]},
               .name = product.name,
               .op_type = "MatMul",
               .metadata = product.metadata};
    return {product, sum};
  }

  /// Writes the new number of classes where the file has the old one, for a tensor after the head.
  void follow_classes(const Wire& wire, const Head& head) {
    for (const Reader& use : wire.uses) {
      if (use.link->node->domain == "ai.onnx.ml") {
        fail<OptionError>("{} has the old classes written in it. Cut the model at {} first.", use.link->node->op_type,
                          quote(wire.name));
      }
    }
    std::erase_if(model_.graph.value_info, [&](const proto::ValueInfo& each) { return each.name == wire.name; });
    for (proto::ValueInfo& output : model_.graph.outputs) {
      ValueInfo declared = proto::decode(output);
      Dimension* size = output.name == wire.name && declared.shape ? place_of_classes(*declared.shape, head) : nullptr;
      if (!size) continue;
      *size = options_.num_classes;
      output.type = proto::encode(declared).type;
    }
    if (!wire.is_made_by({"Reshape", "Resize"})) return;
    const std::size_t operand = wire.is_made_by({"Reshape"}) ? 1 : 3;
    const Wire& sizes = wire.maker->input(operand);
    if (replace_size(*wire.maker, operand, head) || !sizes.is_made_by({"Concat"})) return;
    for (std::size_t i = sizes.maker->inputs.size(); i > 0 && !replace_size(*sizes.maker, i - 1, head);) --i;
  }

  /// Whether the operand was a constant with the old number of classes.
  bool replace_size(const Link& link, std::size_t operand, const Head& head) {
    const Wire& constant = link.input(operand).before({"Identity", "Unsqueeze"});
    if (!constant.stored) return false;
    Ints sizes = proto::decode(*constant.stored).to_vector<std::int64_t>();
    std::int64_t* size = place_of_classes(sizes, head);
    if (!size) return false;
    *size = options_.num_classes;
    link.node->inputs[operand] = proto::fresh_name("head.shape", taken_);
    new_sizes_.push_back(proto::encode(link.node->inputs[operand], Tensor({std::ssize(sizes)}, sizes)));
    return true;
  }

  proto::Model& model_;
  const ReplaceHeadOptions& options_;
  std::unordered_set<std::string> taken_;
  std::vector<proto::Tensor> new_sizes_;
};

}  // namespace

Model replace_head(const Model& model, const ReplaceHeadOptions& options) {
  proto::Model content = model.content();
  if (!content.functions.empty()) proto::inline_functions(content);
  HeadReplacer(content, options).run();
  return Model(std::move(content), model.source());
}

}  // namespace intaglio
