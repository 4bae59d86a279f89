// A gradient is recorded in the model as a request, so that the result runs at any shape.
#include "base/text.h"
#include "import/inference.h"
#include "intaglio/derivatives.h"
#include "model/values.h"

namespace intaglio {
namespace {

/// What the model declares about a tensor, or else its inferred type and rank. Sizes stay open, since they are guesses.
ValueInfo described(const Model& model, const std::string& name) {
  ValueInfo declared = proto::declaration(model.content().graph, name);
  if (declared.shape) return declared;
  proto::Model draft = model.content();
  draft.graph.outputs = {proto::encode(declared)};
  declare_outputs(draft);
  ValueInfo inferred = proto::decode(draft.graph.outputs[0]);
  if (inferred.shape) std::ranges::fill(*inferred.shape, Dimension());
  return inferred;
}

}  // namespace

Model grad(const Model& model, const GradOptions& options) {
  proto::Model result = model.content();
  proto::Graph& graph = result.graph;
  const Names names = proto::tensor_names(graph);
  std::unordered_set<std::string> taken(names.begin(), names.end());

  const auto differentiable = [&](const std::string& name) {
    if (!taken.contains(name)) {
      fail<OptionError>("grad: there is no tensor {}. {}", quote(name), suggestion(name, names));
    }
    ValueInfo info = described(model, name);
    const DType element = info.dtype == DType::Sequence ? info.item_dtype : info.dtype;
    if (element != DType::Undefined && !is_float(element)) {
      fail<OptionError>("grad: {} is {}, and only floating-point tensors have gradients", quote(name), element);
    }
    return info;
  };
  const auto declare = [&](ValueInfo like, const std::string& name) {
    if (name.empty() || !taken.insert(name).second) {
      fail<OptionError>("grad: the name {} is taken; choose another with `names` or `grad_output`", quote(name));
    }
    like.name = name;
    return proto::encode(like);
  };

  if (options.wrt.empty()) fail<OptionError>("grad: `wrt` names no tensor");
  if (!options.names.empty() && options.names.size() != options.wrt.size()) {
    fail<OptionError>("grad: there are {} `names` for {} gradients", options.names.size(), options.wrt.size());
  }
  const ValueInfo of = differentiable(options.of);
  proto::Node node;
  node.domain = proto::kOwnDomain;
  node.op_type = "Gradient";
  node.inputs = {options.of, options.grad_output};
  if (!options.grad_output.empty()) graph.inputs.push_back(declare(of, options.grad_output));
  for (std::size_t i = 0; i < options.wrt.size(); ++i) {
    node.inputs.push_back(options.wrt[i]);
    node.outputs.push_back(options.names.empty() ? options.wrt[i] + ".grad" : options.names[i]);
    graph.outputs.push_back(declare(differentiable(options.wrt[i]), node.outputs.back()));
  }
  graph.nodes.push_back(std::move(node));
  proto::import_domain(result, proto::kOwnDomain, 1);
  return Model(std::move(result), model.source());
}

}  // namespace intaglio
