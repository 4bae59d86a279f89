#include "objective.h"

#include "base/layout.h"
#include "base/text.h"
#include "model/metadata.h"
#include "output.h"
#include "values.h"

namespace intaglio::cli {
namespace {

/// Stands for a target until the data is known.
constexpr const char* kOpenTarget = "?";

std::string find_prediction(const Model& model, const TrainArguments& arguments) {
  if (!arguments.prediction.empty()) return arguments.prediction;
  if (arguments.head.num_classes > 0 && arguments.adds_head) return arguments.head.output;
  Names all;
  Names real;
  for (const ValueInfo& output : model.outputs()) {
    all.push_back(output.name);
    if (is_float(output.dtype) || output.dtype == DType::Maps) real.push_back(output.name);
  }
  if (all.size() == 1) return all[0];
  if (contains(real, "logits")) real = {"logits"};
  if (real.size() != 1) {
    fail<OptionError>("the model has the outputs {}; say which the loss judges with --prediction", listed(all));
  }
  notify(text("the loss judges {}; --prediction names another tensor.", quote(real[0])));
  return real[0];
}

/// A loss that is no function of a prediction and a target: a tensor of the model, or a model of its own.
Loss loss_by_itself(Choice& choice, const Model& model) {
  if (has_tensor(model, choice.name)) {
    if (choice.settings.empty()) return choice.name;
    fail<OptionError>("--loss: a tensor has no setting {}", quote(choice.settings.begin()->first));
  }
  if (!choice.name.ends_with(".onnx")) {
    fail<OptionError>("--loss must be {}, a tensor of the model or an .onnx file, not {}", joined(losses::names()),
                      quote(choice.name));
  }
  const std::string output = choice.take("output");
  return losses::Custom(load(choice.name), {output, choice.settings});
}

Optimizer optimizer_for(const TrainArguments& arguments) {
  Choice choice(arguments.optimizer);
  choice.settings.insert(arguments.optimizer_settings.begin(), arguments.optimizer_settings.end());
  Optimizer optimizer(choice.name, choice.numbers("--optimizer"));
  for (const std::string& spelled : arguments.groups) {
    const Choice group(spelled);
    if (group.settings.empty()) fail<OptionError>("--group takes GLOB:SETTING=VALUE, not {}", quote(spelled));
    optimizer.group(group.name, group.numbers("--group"));
  }
  return optimizer;
}

}  // namespace

LossRequest::LossRequest(const TrainArguments& arguments, const Model& model) {
  for (const std::string& spelled : arguments.losses) {
    Choice choice(spelled);
    choice.settings.insert(arguments.loss_settings.begin(), arguments.loss_settings.end());
    const double factor = choice.settings.contains("factor") ? parse_real("--loss: factor", choice.take("factor")) : 1;
    if (!contains(losses::names(), choice.name)) {
      terms_.push_back(factor * loss_by_itself(choice, model));
      continue;
    }
    TargetRequest& target = targets_.emplace_back();
    target.name = choice.settings.contains("target") ? choice.take("target") : arguments.target;
    target.prediction =
        choice.settings.contains("prediction") ? choice.take("prediction") : find_prediction(model, arguments);
    Attributes settings;
    for (const auto& [key, value] : choice.settings) settings.set(key, value);
    const Loss term = losses::named(choice.name, target.prediction, kOpenTarget, settings);
    if (term.kind != Loss::Kind::BinaryCrossEntropy) {
      target.classify = term.kind == Loss::Kind::CrossEntropy || term.kind == Loss::Kind::NegativeLogLikelihood;
    }
    terms_.push_back(factor * term);
  }
}

Names LossRequest::feeds() const {
  Names names;
  for (const Loss& term : terms_) {
    for (const auto& [role, name] : term.inputs) names.push_back(name);
  }
  return names;
}

Loss LossRequest::with_targets(const Names& names) const {
  std::optional<Loss> sum;
  auto name = names.begin();
  for (Loss term : terms_) {
    if (term.target == kOpenTarget) term.target = *name++;
    sum = sum ? *sum + term : term;
  }
  return *sum;
}

Model model_for(const CommonArguments& common, const TrainArguments& arguments) {
  Model model = load(common.model);
  if (!arguments.cut.empty()) model = cut(model, arguments.cut);
  AddHeadOptions head = arguments.head;
  head.seed = common.session.seed;
  if (head.num_classes == 0) {
    if (arguments.adds_head && arguments.cut.empty()) fail<OptionError>("a new head needs --num-classes");
    return model;
  }
  return without_class_names(arguments.adds_head
                                 ? add_head(model, head)
                                 : replace_head(model, {head.num_classes, arguments.prediction, head.seed}));
}

TrainingOptions step_options(const CommonArguments& common, const TrainArguments& arguments, Loss loss) {
  TrainingOptions options = arguments.training;
  options.set_session(common.session);
  options.loss = std::move(loss);
  options.optimizer = optimizer_for(arguments);
  if (!arguments.lora.targets.empty()) {
    options.lora = arguments.lora;
  } else if (arguments.sizes_lora || !arguments.save_adapter.empty() || !arguments.load_adapter.empty()) {
    fail<OptionError>("say with --lora GLOB which weights have adapters");
  }
  return options;
}

TrainingOptions training_options(const CommonArguments& common, const TrainArguments& arguments, const Model& model,
                                 const TensorMap& data) {
  const LossRequest loss(arguments, model);
  Names given;
  for (const auto& [name, array] : data) given.push_back(name);
  return step_options(common, arguments, loss.with_targets(find_targets(loss.targets(), loss.feeds(), given, model)));
}

}  // namespace intaglio::cli
