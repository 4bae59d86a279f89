#include "train/optimizers.h"

#include <cmath>

#include "base/text.h"
#include "ir/updates.h"

namespace intaglio {
namespace {

/// The counter counts the steps with momentum, because the first of them takes the gradient undamped.
Values sgd_scalars(OptimizerScalars& in) {
  using enum update::Sgd::Scalar;
  const Value momentum = in.setting("momentum");
  const Value moves = momentum > 0;
  const Value takes_gradient = (in.setting("nesterov") > 0) | equal(momentum, 0);
  Values out(kScalars);
  out[kRate] = in.setting("lr");
  out[kDecay] = in.setting("weight_decay");
  out[kMomentum] = select(moves, momentum, 1);
  out[kIntake] = select(moves, select(in.counter > 0, 1 - in.setting("dampening"), 1), 0);
  out[kVelocityShare] = select(takes_gradient, momentum, 1);
  out[kGradientShare] = cast(takes_gradient, DType::Float64);
  in.counter = in.counter + cast(moves, DType::Float64);
  return out;
}

Values adamw_scalars(OptimizerScalars& in) {
  using enum update::Adam::Scalar;
  in.counter = in.counter + 1;
  Values out(kScalars);
  out[kRate] = in.setting("lr") / (1 - pow(in.setting("beta1"), in.counter));
  out[kShrink] = 1 - in.setting("lr") * in.setting("weight_decay");
  out[kMeanIntake] = 1 - in.setting("beta1");
  out[kSquareKeep] = in.setting("beta2");
  out[kSquareIntake] = 1 - in.setting("beta2");
  out[kSquareCorrection] = 1 / sqrt(1 - pow(in.setting("beta2"), in.counter));
  out[kEpsilon] = in.setting("eps");
  return out;
}

void check_setting(const std::string& optimizer, std::string_view name, double value) {
  const bool is_beta = name.starts_with("beta");
  if (std::isfinite(value) && value >= 0 && (!is_beta || value < 1)) return;
  fail<OptionError>("{}: {} is {}, but it must be at least 0 and {}", optimizer, name, value,
                    is_beta ? "below 1" : "finite");
}

}  // namespace

Optimizer::Optimizer(std::string name, Settings settings)
    : name_(std::move(name)), settings_(std::make_shared<Settings>(std::move(settings))) {
  for (const auto& [setting, value] : *settings_) check_setting(name_, setting, value);
}

double Optimizer::get(std::string_view setting) const {
  if (const auto found = settings_->find(setting); found != settings_->end()) return found->second;
  Names known;
  for (const auto& [name, value] : *settings_) known.push_back(name);
  fail<OptionError>("{} has no setting {}. {}", name_, quote(setting), suggestion(setting, known));
}

void Optimizer::set(std::string_view setting, double value) {
  get(setting);  // refuses an unknown one
  check_setting(name_, setting, value);
  settings_->find(setting)->second = value;
}

Optimizer optim::SGD(const SGDOptions& options) {
  if (options.nesterov && (options.momentum <= 0 || options.dampening != 0)) {
    fail<OptionError>("SGD: nesterov needs momentum, and no dampening");
  }
  return {"SGD",
          {{"lr", options.lr},
           {"momentum", options.momentum},
           {"dampening", options.dampening},
           {"weight_decay", options.weight_decay},
           {"nesterov", options.nesterov ? 1 : 0}}};
}

Optimizer optim::AdamW(const AdamWOptions& options) {
  return {"AdamW",
          {{"lr", options.lr},
           {"beta1", options.betas.first},
           {"beta2", options.betas.second},
           {"eps", options.eps},
           {"weight_decay", options.weight_decay}}};
}

const UpdateRule& rule_of(const Optimizer& optimizer) {
  static const std::vector<UpdateRule> rules{{"SGD", &op::SgdUpdate, {"velocity"}, sgd_scalars},
                                             {"AdamW", &op::AdamUpdate, {"mean", "square"}, adamw_scalars}};
  const auto found = std::ranges::find(rules, optimizer.name(), &UpdateRule::name);
  if (found == rules.end()) fail<OptionError>("training needs an optimizer, such as SGD or AdamW");
  return *found;
}

}  // namespace intaglio
