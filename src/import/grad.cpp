// A derivative is recorded in the model as a request, so that the result runs at any shape.
#include "base/layout.h"
#include "base/text.h"
#include "import/inference.h"
#include "intaglio/derivatives.h"
#include "model/values.h"

namespace intaglio {
namespace {

DType element_of(const ValueInfo& info) { return info.dtype == DType::Sequence ? info.item_dtype : info.dtype; }

/// The floating-point tensors that are the fewest nodes before or after a tensor: the logits of a label, or the
/// embedding of a token.
Names nearest_floats(const Model& model, const std::string& start, bool before) {
  constexpr std::size_t kMostLookedAt = 32;
  Names seen{start};
  for (std::size_t level = 0; level < seen.size() && seen.size() < kMostLookedAt;) {
    const Names last(seen.begin() + static_cast<std::ptrdiff_t>(std::exchange(level, seen.size())), seen.end());
    for (const proto::Node& node : model.content().graph.nodes) {
      const Names& near = before ? node.outputs : node.inputs;
      if (std::ranges::find_first_of(near, last) == near.end()) continue;
      for (const std::string& name : before ? node.inputs : node.outputs) {
        if (!name.empty() && !contains(seen, name) && seen.size() < kMostLookedAt) seen.push_back(name);
      }
    }
  }
  Names floats;
  for (const ValueInfo& info : described(model, seen)) {
    if (is_float(info.dtype) && floats.size() < 3) floats.push_back(info.name);
  }
  for (const ValueInfo& info : !floats.empty() ? std::vector<ValueInfo>() : before ? model.outputs() : model.inputs()) {
    if (is_float(info.dtype)) floats.push_back(info.name);
  }
  return floats;
}

/// A model, while a request for the derivatives of one tensor by others is added to it.
class DerivativeRequest {
 public:
  DerivativeRequest(const Model& model, std::string_view transform, const std::string& of_name, const Names& wrt_names)
      : model_(model), transform_(transform) {
    if (wrt_names.empty()) fail<OptionError>("{}: `wrt` names no tensor", transform);
    Names asked = wrt_names;
    asked.push_back(of_name);
    for (const std::string& name : asked) {
      if (taken_.contains(name) && !name.empty()) continue;
      fail<OptionError>("{}: there is no tensor {}. {}", transform, quote(name), suggestion(name, names_));
    }
    wrt = described(model, asked);
    of = wrt.back();
    wrt.pop_back();
    expect_floats(of, true);
    for (const ValueInfo& variable : wrt) expect_floats(variable, false);
    node.domain = proto::kOwnDomain;
    node.inputs = {of_name};
  }

  /// The given names, or else those of `wrt` with the suffix.
  Names for_each_variable(std::string_view option, Names given, std::string_view suffix) const {
    if (!given.empty() && given.size() != wrt.size()) {
      fail<OptionError>("{}: there are {} `{}` for the {} tensors of `wrt`", transform_, given.size(), option,
                        wrt.size());
    }
    for (std::size_t i = given.size(); i < wrt.size(); ++i) given.push_back(wrt[i].name + std::string(suffix));
    return given;
  }

  void add_input(const ValueInfo& like, const std::string& name) {
    result_.graph.inputs.push_back(declared(like, name));
  }
  void add_output(const ValueInfo& like, const std::string& name) {
    result_.graph.outputs.push_back(declared(like, node.outputs.emplace_back(name)));
  }
  /// An output like each of `wrt`.
  void add_outputs(const Names& names, std::string_view suffix) {
    for (std::size_t i = 0; const std::string& name : for_each_variable("names", names, suffix)) {
      add_output(wrt[i++], name);
    }
  }

  void read_variables() {
    for (const ValueInfo& variable : wrt) node.inputs.push_back(variable.name);
  }
  void read_tangents(const Names& tangents) {
    for (std::size_t i = 0; const std::string& name : for_each_variable("tangents", tangents, ".tangent")) {
      if (!taken_.contains(name) || name.empty()) add_input(wrt[i], name);
      node.inputs.push_back(name);
      ++i;
    }
  }

  Model finish(std::string op_type) && {
    node.op_type = std::move(op_type);
    result_.graph.nodes.push_back(std::move(node));
    proto::import_domain(result_, proto::kOwnDomain, 1);
    return Model(std::move(result_), model_.source());
  }

  ValueInfo of;
  std::vector<ValueInfo> wrt;
  proto::Node node;

 private:
  void expect_floats(const ValueInfo& info, bool is_result) const {
    if (is_container(info.dtype) && transform_ != "grad") {
      fail<OptionError>("{}: {} is no tensor; only `grad` takes sequences", transform_, quote(info.name));
    }
    if (element_of(info) == DType::Undefined || is_float(element_of(info))) return;
    const Names near = nearest_floats(model_, info.name, is_result);
    fail<OptionError>("{}: {} is {}, and only floating-point tensors have gradients.{}", transform_, quote(info.name),
                      element_of(info), near.empty() ? "" : text(" Did you mean {}?", listed(near)));
  }

  proto::ValueInfo declared(ValueInfo like, const std::string& name) {
    if (name.empty() || !taken_.insert(name).second) {
      fail<OptionError>("{}: the name {} is taken; choose another with {}", transform_, quote(name),
                        transform_ == "grad"  ? "`names` or `grad_output`"
                        : transform_ == "jvp" ? "`name`"
                                              : "`names`");
    }
    like.name = name;
    return proto::encode(like);
  }

  const Model& model_;
  std::string_view transform_;
  proto::Model result_ = model_.content();
  Names names_ = proto::tensor_names(result_.graph);
  std::unordered_set<std::string> taken_{names_.begin(), names_.end()};
};

}  // namespace

Model grad(const Model& model, const GradOptions& options) {
  DerivativeRequest request(model, "grad", options.of, options.wrt);
  request.node.inputs.push_back(options.grad_output);
  if (!options.grad_output.empty()) request.add_input(request.of, options.grad_output);
  request.read_variables();
  request.add_outputs(options.names, ".grad");
  const Model result = std::move(request).finish("Gradient");
  return options.per_example ? vmap(result, {.new_axis = false}) : result;
}

Model jvp(const Model& model, const JvpOptions& options) {
  DerivativeRequest request(model, "jvp", options.of, options.wrt);
  request.read_variables();
  request.read_tangents(options.tangents);
  request.add_output(request.of, options.name.empty() ? options.of + ".jvp" : options.name);
  return std::move(request).finish("Jvp");
}

Model hvp(const Model& model, const HvpOptions& options) {
  DerivativeRequest request(model, "hvp", options.of, options.wrt);
  request.read_variables();
  request.read_tangents(options.tangents);
  request.add_outputs(options.names, ".hvp");
  return std::move(request).finish("Hvp");
}

Model jacobian(const Model& model, const JacobianOptions& options) {
  if (const Names modes{"auto", "forward", "reverse"}; !contains(modes, options.mode)) {
    fail<OptionError>("jacobian: there is no mode {}. {}", quote(options.mode), suggestion(options.mode, modes));
  }
  DerivativeRequest request(model, "jacobian", options.of, options.wrt);
  request.read_variables();
  request.node.attributes.push_back(proto::encode("mode", options.mode));
  for (ValueInfo& variable : request.wrt) {
    if (!request.of.shape) variable.shape.reset();
    if (!variable.shape || !request.of.shape) continue;
    variable.shape->insert(variable.shape->begin(), request.of.shape->begin(), request.of.shape->end());
  }
  request.add_outputs(options.names, ".jacobian");
  return std::move(request).finish("Jacobian");
}

}  // namespace intaglio
