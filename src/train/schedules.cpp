#include "intaglio/schedules.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/text.h"

namespace intaglio {
namespace {

void check_at_least(std::string_view schedule, std::string_view setting, double value, double least) {
  if (std::isfinite(value) && value >= least) return;
  fail<OptionError>("{}: {} is {}, but it must be finite and at least {}", schedule, setting, value, least);
}

double fraction(std::int64_t part, std::int64_t whole) {
  return static_cast<double>(part) / static_cast<double>(whole);
}

/// `remaining` falls from 1 to 0 as its argument goes from 0 to 1.
Schedule decay(std::string_view name, const schedules::DecayOptions& options, double (*remaining)(double)) {
  check_at_least(name, "steps", static_cast<double>(options.steps), 0);
  check_at_least(name, "warmup", static_cast<double>(options.warmup), 0);
  check_at_least(name, "end", options.end, 0);
  if (options.steps != 0 && options.warmup > options.steps) {
    fail<OptionError>("{}: a warm-up of {} does not fit in {} steps", name, options.warmup, options.steps);
  }
  return {text("{}(steps={}, warmup={}, end={})", name, options.steps, options.warmup, options.end),
          [=](std::int64_t step, std::int64_t total) {
            const std::int64_t last = options.steps != 0 ? options.steps : total;
            if (last <= 0) fail<OptionError>("{} needs `steps`, because the length of the run is unknown", name);
            if (step < options.warmup) return fraction(step + 1, options.warmup);
            if (step >= last) return options.end;
            return std::lerp(options.end, 1.0, remaining(fraction(step - options.warmup, last - options.warmup)));
          }};
}

}  // namespace

double Schedule::operator()(std::int64_t step, std::int64_t total) const {
  check_at_least("schedule", "the step", static_cast<double>(step), 0);
  const double factor = function_ ? function_(step, total) : 1;
  if (std::isfinite(factor) && factor >= 0) return factor;
  fail<OptionError>("the schedule gives {} at step {}, but a factor must be finite and at least 0", factor, step);
}

Schedule schedules::Warmup(std::int64_t steps) {
  check_at_least("Warmup", "steps", static_cast<double>(steps), 0);
  return {text("Warmup(steps={})", steps),
          [=](std::int64_t step, std::int64_t) { return step < steps ? fraction(step + 1, steps) : 1; }};
}

Schedule schedules::Cosine(const DecayOptions& options) {
  return decay("Cosine", options, [](double done) { return (1 + std::cos(std::numbers::pi * done)) / 2; });
}

Schedule schedules::Linear(const DecayOptions& options) {
  return decay("Linear", options, [](double done) { return 1 - done; });
}

Schedule schedules::Step(const StepOptions& options) {
  check_at_least("Step", "step_size", static_cast<double>(options.step_size), 1);
  check_at_least("Step", "gamma", options.gamma, 0);
  check_at_least("Step", "warmup", static_cast<double>(options.warmup), 0);
  return {text("Step(step_size={}, gamma={}, warmup={})", options.step_size, options.gamma, options.warmup),
          [=](std::int64_t step, std::int64_t) {
            if (step < options.warmup) return fraction(step + 1, options.warmup);
            const std::int64_t falls = (step - options.warmup) / options.step_size;
            return std::pow(options.gamma, static_cast<double>(falls));
          }};
}

Names schedules::names() { return {"constant", "warmup", "cosine", "linear", "step"}; }

Schedule schedules::named(std::string_view name, const std::map<std::string, double, std::less<>>& settings) {
  Names known;
  const auto number = [&](const std::string& setting, double otherwise) {
    known.push_back(setting);
    return settings.contains(setting) ? settings.at(setting) : otherwise;
  };
  const auto count = [&](const std::string& setting) {
    const double value = number(setting, 0);
    if (value == std::trunc(value) && std::abs(value) < 0x1p62) return static_cast<std::int64_t>(value);
    fail<OptionError>("schedule: {} is {}, but it must be a number of steps", setting, value);
  };
  const std::int64_t warmup = count("warmup");
  Schedule schedule;
  if (name == "constant" || name == "warmup") {
    schedule = Warmup(warmup);
  } else if (name == "cosine" || name == "linear") {
    schedule = (name == "cosine" ? Cosine : Linear)({count("steps"), warmup, number("end", DecayOptions().end)});
  } else if (name == "step") {
    schedule = Step({count("step_size"), number("gamma", StepOptions().gamma), warmup});
  } else {
    fail<OptionError>("there is no schedule {}. {}", quote(name), suggestion(name, names()));
  }
  for (const auto& [setting, value] : settings) {
    if (std::ranges::find(known, setting) != known.end()) continue;
    fail<OptionError>("the schedule {} has no setting {}. {}", name, quote(setting), suggestion(setting, known));
  }
  return schedule;
}

}  // namespace intaglio
