#include "train/weights.h"

#include <ranges>

#include "base/element.h"
#include "base/text.h"
#include "model/values.h"
#include "train/criterion.h"

namespace intaglio {
namespace {

struct Usage {
  /// Along any path, or along one that has only data, and no operand that configures an operator.
  bool reaches_loss = false;
  bool reaches_loss_as_data = false;
  bool is_statistic = false;
  /// Whether every use subtracts something from it.
  bool is_minuend = true;
};

/// Narrow integers do if they are quantised, which is if no Cast made them.
bool carries_gradient(const Blueprint::Operation& maker, DType dtype) {
  if (is_integer(dtype)) return size_of(dtype) <= sizeof(std::int32_t) && !maker.op->name.starts_with("Cast");
  return dtype != DType::Bool && dtype != DType::String;
}

/// Dynamically quantised models multiply the scale of each activation by that of its weights, in a plain Mul.
bool combines_scales(const Blueprint& blueprint, const Blueprint::Operation& operation) {
  const auto is_dynamic_scale = [&](int input) {
    const int maker = blueprint.tensors()[input].maker;
    return maker != Blueprint::kAbsent && blueprint.operations()[maker].op->name == "DynamicQuantizeLinear";
  };
  const auto is_stored = [&](int input) { return blueprint.tensors()[input].initializer.has_value(); };
  return operation.op->name == "Mul" && std::ranges::any_of(operation.inputs, is_dynamic_scale) &&
         std::ranges::any_of(operation.inputs, is_stored);
}

std::vector<Usage> usage_of_tensors(const Blueprint& blueprint, const Loss& loss) {
  std::vector<Usage> usages(blueprint.tensors().size());
  const LossInputs inputs = inputs_of(loss, blueprint);
  for (const std::string& name : inputs.predictions) usages[blueprint.at(name)] = {true, true};
  for (const std::string& name : inputs.targets) usages[blueprint.at(name)].reaches_loss = true;
  for (const Blueprint::Operation& operation : blueprint.operations() | std::views::reverse) {
    Usage passed;
    for (const int output : operation.outputs) {
      if (output == Blueprint::kAbsent) continue;
      passed.reaches_loss |= usages[output].reaches_loss;
      passed.reaches_loss_as_data |=
          usages[output].reaches_loss_as_data && carries_gradient(operation, blueprint.tensors()[output].dtype);
      passed.is_statistic |=
          usages[output].is_statistic && (operation.op->name == "Identity" || operation.op->name == "Cast");
    }
    for (std::size_t i = 0; i < operation.inputs.size(); ++i) {
      if (operation.inputs[i] == Blueprint::kAbsent) continue;
      const Role role = combines_scales(blueprint, operation) ? Role::Setting : operation.roles[i];
      Usage& usage = usages[operation.inputs[i]];
      usage.reaches_loss |= passed.reaches_loss;
      usage.reaches_loss_as_data |= passed.reaches_loss_as_data && role == Role::Data;
      usage.is_statistic |= passed.is_statistic || role == Role::Statistic;
      usage.is_minuend &= i == 0 && operation.op->name == "Sub";
    }
  }
  return usages;
}

/// For the tensors of which PyTorch's exporter recorded it, whether they are parameters.
std::map<std::string, bool> recorded_parameters(const proto::Graph& graph) {
  std::map<std::string, bool> recorded;
  for (const auto* list : {&graph.inputs, &graph.value_info}) {
    for (const proto::ValueInfo& info : *list) {
      const auto kind =
          std::ranges::find(info.metadata, "pkg.torch.export.graph_signature.InputSpec.kind", &proto::Entry::key);
      if (kind != info.metadata.end()) recorded[info.name] = kind->value == "PARAMETER";
    }
  }
  return recorded;
}

/// Masks hold infinities, or the lowest number of their type.
bool is_mask(const Tensor& tensor) {
  const double extreme = tensor.dtype() == DType::Float16 ? -65504 : -3e38;
  if (tensor.dtype() == DType::Float32) {
    // Counting, unlike searching, is a loop that the compiler makes fast.
    return std::ranges::count_if(tensor.values<float>(), [](float value) { return value <= -3e38F; }) > 0;
  }
  return std::ranges::any_of(tensor.to_vector<double>(), [&](double value) { return value <= extreme; });
}

/// Why a floating-point initializer is not trained by default, or nothing.
std::string_view why_constant(const Tensor& tensor, const Usage& usage, std::optional<bool> is_parameter) {
  if (!usage.reaches_loss) return "it cannot reach the loss";
  if (!usage.reaches_loss_as_data) return "it configures an operator";
  if (is_parameter) return *is_parameter ? "" : "the exporter recorded that it is no parameter";
  if (tensor.shape().empty()) return "it is a rank-0 scalar";
  if (usage.is_minuend && tensor.size() == 1 && real_at(tensor, 0) == 1) return "it is the 1 of 1 - p";
  return is_mask(tensor) ? "it is a mask" : "";
}

class Globs {
 public:
  Globs(std::string_view option, const Names& globs, const Names& names, const Untied& untied)
      : globs_(globs), untied_(untied) {
    for (const std::string& glob : globs) {
      if (std::ranges::any_of(names, [&](const std::string& name) { return matches(glob, name); })) continue;
      fail<OptionError>("{}: {} matches no initializer. {}", option, quote(glob), suggestion(glob, names));
    }
  }

  bool match(const std::string& name) const {
    return std::ranges::any_of(globs_, [&](const std::string& glob) { return matches(glob, name); });
  }

 private:
  bool matches(const std::string& glob, const std::string& name) const {
    return matches_glob(glob, name) || (untied_.contains(name) && matches_glob(glob, untied_.at(name)));
  }

  Names globs_;
  const Untied& untied_;
};

}  // namespace

WeightChoice choose_weights(const Model& model, const Blueprint& blueprint, const TensorMap& initializers,
                            const TrainingOptions& options, const Untied& untied) {
  Names names;
  for (const Blueprint::NamedTensor& tensor : blueprint.tensors()) {
    if (tensor.initializer) names.push_back(tensor.name);
  }
  const Globs trainable("trainable", options.trainable.value_or(Names()), names, untied);
  const Globs freeze("freeze", options.freeze, names, untied);
  const std::vector<Usage> usages = usage_of_tensors(blueprint, options.loss);
  const std::map<std::string, bool> recorded = recorded_parameters(model.content().graph);

  WeightChoice choice;
  const auto why_frozen = [&](const std::string& name) -> std::string_view {
    const Tensor& tensor = initializers.at(name);
    const Usage& usage = usages[blueprint.at(name)];
    if (!is_float(tensor.dtype())) return "it is not floating-point";
    if (is_small(tensor.dtype())) return "it is quantised";
    if (usage.is_statistic) {
      choice.statistics.push_back(name);
      return "it is a running statistic";
    }
    if (freeze.match(name)) return "it matches `freeze`";
    if (options.trainable && !trainable.match(name)) return "it does not match `trainable`";
    if (options.trainable) return usage.reaches_loss ? "" : "it cannot reach the loss";
    return why_constant(tensor, usage, recorded.contains(name) ? std::optional(recorded.at(name)) : std::nullopt);
  };
  Names reasons;
  for (const std::string& name : names) {
    if (const std::string_view reason = why_frozen(name); reason.empty()) {
      choice.trainable.push_back(name);
    } else {
      choice.frozen[name] = reason;
      if (reasons.size() < 4) reasons.push_back(text("{} is frozen because {}", quote(name), reason));
    }
  }
  if (choice.trainable.empty()) {
    fail<OptionError>("there is nothing to train: {}",
                      names.empty() ? "the model has no initializers" : joined(reasons, "; "));
  }
  return choice;
}

}  // namespace intaglio
