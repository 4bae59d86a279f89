// How losses are made, from options or by name, and combined. Their formulas are in losses.cpp.
#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "base/layout.h"
#include "base/text.h"
#include "intaglio/losses.h"

namespace intaglio {
namespace {

/// The settings that name a further feed or tensor.
constexpr std::array kInputRoles{"labels", "input_lengths", "target_lengths"};

/// What a setting must be, if `value` is not that.
std::string_view unmet_by(const Loss& loss, std::string_view setting, const Attribute& value) {
  const auto unless = [](bool is_met, std::string_view range) { return is_met ? "" : range; };
  const auto number = [&] { return std::get<double>(value); };
  if (setting == "label_smoothing") return unless(number() >= 0 && number() <= 1, "from 0 to 1");
  if (setting == "margin") return unless(std::abs(number()) <= 1, "from -1 to 1");
  if (setting == "delta") return unless(number() > 0 && std::isfinite(number()), "positive and finite");
  if (setting == "blank") return unless(std::get<std::int64_t>(value) >= 0, "at least 0");
  if (const auto* weights = std::get_if<Reals>(&value)) {
    return unless(std::ranges::all_of(*weights, [](double each) { return each >= 0 && std::isfinite(each); }),
                  "numbers that are at least 0 and finite");
  }
  if (setting != "reduction") return "";
  const auto& reduction = std::get<std::string>(value);
  if (reduction == "mean" || reduction == "sum") return "";
  return loss.kind == Loss::Kind::KLDivergence ? unless(reduction == "batchmean", "batchmean, mean or sum")
                                               : "mean or sum";
}

Loss loss_of(Loss::Kind kind, std::string prediction, std::string target, Attributes settings) {
  if (target.empty()) fail<OptionError>("the loss needs the name of its target");
  Loss loss(std::move(prediction));
  loss.kind = kind;
  loss.target = std::move(target);
  for (const auto& [setting, value] : settings) {
    if (const std::string_view range = unmet_by(loss, setting, value); !range.empty()) {
      fail<OptionError>("the loss's {} must be {}", setting, range);
    }
    if (contains(kInputRoles, setting) && !settings.string(setting).empty()) {
      loss.inputs[setting] = settings.string(setting);
    }
  }
  loss.settings = std::move(settings);
  return loss;
}

Attribute flag_setting(bool flag) { return std::int64_t{flag}; }

template <class Number>
Number parsed_setting(std::string_view setting, std::string_view given) {
  if (given == "true" || given == "false") return given == "true" ? 1 : 0;
  Number number = 0;
  const char* first = std::to_address(given.begin());
  const char* last = std::to_address(given.end());
  if (const auto [end, error] = std::from_chars(first, last, number); error == std::errc() && end == last) {
    return number;
  }
  fail<OptionError>("the loss's {} must be {}, not {}", setting, kind_of(Attribute(number)), quote(given));
}

/// `given`, as the same kind of thing as `like`.
Attribute converted_setting(std::string_view setting, const Attribute& given, const Attribute& like) {
  if (given.index() == like.index()) return given;
  const bool wants_list = std::holds_alternative<Reals>(like);
  if (const auto* written = std::get_if<std::string>(&given)) {
    if (std::holds_alternative<std::int64_t>(like)) return parsed_setting<std::int64_t>(setting, *written);
    if (!wants_list) return parsed_setting<double>(setting, *written);
    Reals numbers;
    for (std::size_t start = 0, end = 0; end != std::string::npos; start = end + 1) {
      end = written->find(',', start);
      numbers.push_back(parsed_setting<double>(setting, written->substr(start, end - start)));
    }
    return numbers;
  }
  if (const auto* integer = std::get_if<std::int64_t>(&given); integer && !std::holds_alternative<std::string>(like)) {
    return wants_list ? Attribute(Reals{static_cast<double>(*integer)}) : Attribute(static_cast<double>(*integer));
  }
  if (const auto* number = std::get_if<double>(&given); number && wants_list) return Reals{*number};
  if (const auto* integers = std::get_if<Ints>(&given); integers && wants_list) {
    return Reals(integers->begin(), integers->end());
  }
  fail<OptionError>("the loss's {} must be {}, not {}", setting, kind_of(like), kind_of(given));
}

/// Each loss that has a name, with its default settings.
const std::vector<std::pair<std::string, Loss>>& named_losses() {
  using namespace losses;
  static const std::vector<std::pair<std::string, Loss>> all{{"cross-entropy", CrossEntropy("y", "t")},
                                                             {"mse", MeanSquaredError("y", "t")},
                                                             {"nll", NegativeLogLikelihood("y", "t")},
                                                             {"binary-cross-entropy", BinaryCrossEntropy("y", "t")},
                                                             {"l1", L1("y", "t")},
                                                             {"huber", Huber("y", "t")},
                                                             {"kl", KLDivergence("y", "t")},
                                                             {"cosine", Cosine("y", "t")},
                                                             {"ctc", CTC("y", "t")}};
  return all;
}

}  // namespace

Loss operator+(const Loss& a, const Loss& b) {
  Loss total;
  total.kind = Loss::Kind::Sum;
  for (const Loss* part : {&a, &b}) {
    if (part->kind != Loss::Kind::Sum) total.terms.push_back(*part);
    for (const Loss& term : part->terms) total.terms.push_back(part->factor * term);
  }
  return total;
}

Loss operator*(double factor, Loss loss) {
  loss.factor *= factor;
  if (!std::isfinite(loss.factor)) fail<OptionError>("the factor on a loss must be finite, but it is {}", loss.factor);
  return loss;
}

Loss losses::CrossEntropy(std::string logits, std::string labels, const CrossEntropyOptions& options) {
  return loss_of(Loss::Kind::CrossEntropy, std::move(logits), std::move(labels),
                 {{"axis", options.axis},
                  {"ignore_index", options.ignore_index},
                  {"shift", flag_setting(options.shift)},
                  {"weight", options.weight},
                  {"label_smoothing", options.label_smoothing},
                  {"reduction", options.reduction},
                  {"unsquash", flag_setting(options.unsquash)}});
}

Loss losses::NegativeLogLikelihood(std::string log_probabilities, std::string labels,
                                   const NegativeLogLikelihoodOptions& options) {
  return loss_of(Loss::Kind::NegativeLogLikelihood, std::move(log_probabilities), std::move(labels),
                 {{"axis", options.axis},
                  {"ignore_index", options.ignore_index},
                  {"shift", flag_setting(options.shift)},
                  {"weight", options.weight},
                  {"reduction", options.reduction},
                  {"unsquash", flag_setting(options.unsquash)}});
}

Loss losses::BinaryCrossEntropy(std::string prediction, std::string target, const BinaryCrossEntropyOptions& options) {
  return loss_of(Loss::Kind::BinaryCrossEntropy, std::move(prediction), std::move(target),
                 {{"weight", options.weight},
                  {"pos_weight", options.pos_weight},
                  {"from_logits", flag_setting(options.from_logits)},
                  {"reduction", options.reduction},
                  {"unsquash", flag_setting(options.unsquash)}});
}

Loss losses::MeanSquaredError(std::string prediction, std::string target, const ReductionOptions& options) {
  return loss_of(Loss::Kind::MeanSquaredError, std::move(prediction), std::move(target),
                 {{"reduction", options.reduction}});
}

Loss losses::L1(std::string prediction, std::string target, const ReductionOptions& options) {
  return loss_of(Loss::Kind::L1, std::move(prediction), std::move(target), {{"reduction", options.reduction}});
}

Loss losses::Huber(std::string prediction, std::string target, const HuberOptions& options) {
  return loss_of(Loss::Kind::Huber, std::move(prediction), std::move(target),
                 {{"delta", options.delta}, {"reduction", options.reduction}});
}

Loss losses::KLDivergence(std::string prediction, std::string target, const KLDivergenceOptions& options) {
  return loss_of(Loss::Kind::KLDivergence, std::move(prediction), std::move(target),
                 {{"axis", options.axis},
                  {"log_target", flag_setting(options.log_target)},
                  {"reduction", options.reduction},
                  {"unsquash", flag_setting(options.unsquash)}});
}

Loss losses::Cosine(std::string prediction, std::string target, const CosineOptions& options) {
  return loss_of(Loss::Kind::Cosine, std::move(prediction), std::move(target),
                 {{"axis", options.axis},
                  {"labels", options.labels},
                  {"margin", options.margin},
                  {"reduction", options.reduction}});
}

Loss losses::CTC(std::string logits, std::string labels, const CTCOptions& options) {
  return loss_of(Loss::Kind::CTC, std::move(logits), std::move(labels),
                 {{"input_lengths", options.input_lengths},
                  {"target_lengths", options.target_lengths},
                  {"blank", options.blank},
                  {"zero_infinity", flag_setting(options.zero_infinity)},
                  {"batch_first", flag_setting(options.batch_first)},
                  {"reduction", options.reduction},
                  {"unsquash", flag_setting(options.unsquash)}});
}

Loss losses::Custom(const Model& formula, const CustomOptions& options) {
  const std::vector<ValueInfo> outputs = formula.outputs();
  if (options.output.empty() && outputs.size() != 1) {
    fail<OptionError>("the formula has {} outputs, so `output` must say which is the loss", outputs.size());
  }
  Loss loss(options.output.empty() ? outputs[0].name : options.output);
  loss.kind = Loss::Kind::Custom;
  loss.formula = formula;
  Names inputs;
  for (const ValueInfo& input : formula.inputs()) loss.inputs[input.name] = inputs.emplace_back(input.name);
  for (const auto& [input, name] : options.inputs) {
    if (!contains(inputs, input)) {
      fail<OptionError>("the formula has no input {}. {}", quote(input), suggestion(input, inputs));
    }
    loss.inputs[input] = name;
  }
  return loss;
}

Names losses::names() {
  Names all;
  for (const auto& [name, loss] : named_losses()) all.push_back(name);
  return all;
}

Loss losses::named(std::string_view name, std::string prediction, std::string target, const Attributes& settings) {
  const auto found = std::ranges::find(named_losses(), name, &std::pair<std::string, Loss>::first);
  if (found == named_losses().end()) {
    fail<OptionError>("there is no loss {}. {}", quote(name), suggestion(name, names()));
  }
  Attributes all = found->second.settings;
  for (const auto& [setting, value] : settings) {
    if (!all.has(setting)) {
      Names known;
      for (const auto& [other, unused] : all) known.push_back(other);
      fail<OptionError>("the loss {} has no setting {}. {}", name, quote(setting), suggestion(setting, known));
    }
    all.set(setting, converted_setting(setting, value, *all.find(setting)));
  }
  return loss_of(found->second.kind, std::move(prediction), std::move(target), std::move(all));
}

}  // namespace intaglio
