#include "session/trainer.h"

#include <cmath>
#include <cstdio>

#include "base/element.h"
#include "base/layout.h"
#include "base/text.h"
#include "model/expand.h"
#include "model/values.h"
#include "train/edits.h"
#include "train/optimizers.h"

namespace intaglio {
namespace {

enum RequestKind : std::uint8_t { kStep, kMeasure };

constexpr std::string_view kGradientSuffix = ".grad";

std::string optimizer_state(std::string_view name, std::string_view weight = "") {
  return text("{}/optimizer/{}/{}", proto::kOwnDomain, name, weight);
}

bool has_modes(const Blueprint& blueprint) {
  return std::ranges::any_of(blueprint.operations(), [](const Blueprint::Operation& each) {
    return each.op->name == "BatchNormalization" || each.op->name.ends_with("Dropout") ||
           std::ranges::any_of(each.bodies, [](const auto& body) { return has_modes(*body.second.blueprint); });
  });
}

Model untied_model(const Model& model, bool wanted, Untied& untied) {
  if (!wanted) return model;
  proto::Model content = model.content();
  untied = in_file_of(model, [&] { return untie(content); });
  return Model(std::move(content), model.source());
}

}  // namespace

Trainer::Trainer(const Model& model, TrainingOptions given)
    : options(std::move(given)),
      engine(untied_model(model, options.untie, untied), {options.device, options.threads, options.patterns,
                                                          options.seed, options.in_place_priority, options.profile}) {
  if (options.loss.prediction.empty()) fail<OptionError>("training needs a loss");
  located([] { return "loss"; }, [&] { engine.blueprint().at(options.loss.prediction); });
  for (const std::string& anchor : options.anchors) {
    if (anchor != "loss") {
      located([] { return "anchors"; }, [&] { engine.blueprint().at(differentiated_by(anchor).value_or(anchor)); });
    }
  }
  std::erase(options.anchors, "loss");
  choice = choose_weights(engine.model(), engine.blueprint(), engine.initializers, options, untied);
  create_state();
  give_first_notices();
}

void Trainer::create_state() {
  // Narrow floats are kept in float32, or small updates would be rounded away.
  for (const Names* names : {&choice.trainable, &choice.statistics}) {
    for (const std::string& name : *names) {
      const Tensor& initial = engine.initializers.at(name);
      engine.state[name] = is_narrow_float(initial.dtype()) ? initial.cast(DType::Float32) : initial;
    }
  }
  for (const std::string& moment : rule_of(options.optimizer).moments) {
    for (const std::string& name : choice.trainable) {
      engine.state[optimizer_state(moment, name)] = Tensor::zeros(engine.state[name].type());
    }
  }
  engine.state[optimizer_state("counter")] = Tensor::scalar(0.0);
  for (const auto& [name, value] : options.optimizer.settings()) {
    settings_.push_back(engine.state[optimizer_state(name)] = Tensor::scalar(value));
  }
}

void Trainer::give_first_notices() {
  if (!untied.empty()) {
    notice(text(
        "{} shared one uniform value among several uses, as exporters make it, so each use now has a weight of its own "
        "({} new in all). untie=False keeps them shared.",
        quote(untied.begin()->second), untied.size()));
  }
  if (options.training_mode == true && !has_modes(engine.blueprint())) {
    notice(
        "training_mode has nothing to switch: the model has no BatchNormalization or Dropout. If the exporter folded "
        "them away, "
        "export with optimize=False, or with training=TrainingMode.TRAINING and do_constant_folding=False.");
  }
}

void Trainer::notice(const std::string& message) {
  if (!notices_given_.insert(message).second) return;
  if (options.on_notice) return options.on_notice(message);
  std::ignore = std::fputs(text("intaglio: {}\n", message).c_str(), stderr);
}

std::optional<std::string> Trainer::differentiated_by(const std::string& anchor) const {
  if (!anchor.ends_with(kGradientSuffix) || engine.blueprint().find(anchor) != Blueprint::kAbsent) return std::nullopt;
  return anchor.substr(0, anchor.size() - kGradientSuffix.size());
}

Objective Trainer::trace_loss(Trace& trace, Importer& importer, std::int64_t rows) const {
  const Loss& loss = options.loss;
  Value prediction = importer.value(loss.prediction);
  if (loss.target.empty()) return build_loss(loss, prediction, {});
  Value target = engine.blueprint().find(loss.target) == Blueprint::kAbsent ? trace.feed(loss.target)
                                                                            : detach(importer.value(loss.target));
  if (const std::int64_t fed = rows > 0 ? trace.feeds().begin()->second.shape()[0] : 0; rows < fed) {
    // Rows that only fill up the batch do not count.
    const Value keys = prediction.dtype() == DType::Maps ? items(prediction)[0] : Value();
    if (keys) prediction = items(prediction)[1];
    for (Value* value : {&prediction, &target}) {
      if (value->rank() == 0 || value->shape()[0] != fed) {
        fail<InputError>(
            "the model needs batches of {}, and a short one cannot be filled up because the loss judges {}, whose "
            "first axis is not the batch",
            fed, value->shape());
      }
      *value = slice_axis(*value, 0, 0, rows);
    }
    if (keys) prediction = maps(keys, prediction);
  }
  return build_loss(loss, prediction, target);
}

void Trainer::trace_step(Trace& trace, std::int64_t rows, const Names& anchors) const {
  Names wrt = choice.trainable;
  for (const std::string& anchor : anchors) {
    if (const auto name = differentiated_by(anchor); name && !contains(wrt, *name)) wrt.push_back(*name);
  }
  const Mode mode = !options.training_mode ? Mode::AsInFile : *options.training_mode ? Mode::Training : Mode::Inference;
  Importer importer = trace.importer(mode, {wrt.begin(), wrt.end()});
  const Value loss = trace_loss(trace, importer, rows).loss;
  const Values gradients = gradient(loss, full_like(loss, 1), importer.values(wrt));

  trace.graph.outputs.push_back(
      {"loss", require(loss, abs(loss) < INFINITY,
                       "the loss is {}, so the step was not taken. Check the data for NaN and "
                       "infinities, or lower the learning rate.")});
  for (const std::string& anchor : anchors) {
    const std::optional<std::string> name = differentiated_by(anchor);
    trace.graph.outputs.push_back(
        {anchor, name ? gradients[std::ranges::find(wrt, *name) - wrt.begin()] : importer.value(anchor)});
  }
  trace_updates(trace, gradients);
}

void Trainer::trace_updates(Trace& trace, const Values& gradients) const {
  const UpdateRule& rule = rule_of(options.optimizer);
  OptimizerScalars in{[&](const std::string& name) { return trace.state(optimizer_state(name)); },
                      trace.state(optimizer_state("counter"))};
  std::map<DType, Values> scalars{{DType::Float64, rule.scalars(in)}};
  for (const Value scalar : scalars[DType::Float64]) scalars[DType::Float32].push_back(cast(scalar, DType::Float32));
  trace.graph.updates.push_back({optimizer_state("counter"), in.counter});

  for (std::size_t i = 0; i < choice.trainable.size(); ++i) {
    Names names{choice.trainable[i]};
    const Value weight = trace.state(names[0]);
    Values operands{weight, cast(gradients[i], weight.dtype())};
    for (const std::string& moment : rule.moments) {
      operands.push_back(trace.state(names.emplace_back(optimizer_state(moment, choice.trainable[i]))));
    }
    std::ranges::copy(scalars[weight.dtype()], std::back_inserter(operands));
    for (const Value next : trace.graph.add(*rule.update, operands).results()) {
      trace.graph.updates.push_back({names[next.index()], next});
    }
  }
}

std::vector<Tensor> Trainer::step(const TensorMap& feeds, std::int64_t rows, const Names& anchors) {
  auto setting = settings_.begin();
  for (const auto& [name, value] : options.optimizer.settings()) setting++->values<double>()[0] = value;
  const auto trace = [&](Trace& traced) { trace_step(traced, rows, anchors); };
  std::vector<Tensor> results;
  engine.run({kStep, rows, anchors, std::cref(trace), options.loss.target}, feeds, steps_done, results);
  ++steps_done;
  return results;
}

std::vector<Tensor> Trainer::measure(const TensorMap& feeds, std::int64_t rows) {
  const auto trace = [&](Trace& traced) {
    Importer importer = traced.importer(Mode::Inference);
    const auto [loss, count, correct] = trace_loss(traced, importer, rows);
    traced.graph.outputs = {{"loss", loss}, {"count", count ? count : scalar_like(loss, static_cast<double>(rows))}};
    if (correct) traced.graph.outputs.push_back({"correct", correct});
  };
  std::vector<Tensor> results;
  engine.run({kMeasure, rows, {}, std::cref(trace), options.loss.target}, feeds, steps_done, results);
  return results;
}

Tensor Trainer::present_value(const std::string& name) const {
  const Tensor& initial = engine.initializers.at(name);
  return (engine.state.contains(name) ? engine.state.at(name) : initial).cast(initial.dtype()).clone();
}

TensorMap Trainer::weights() const {
  TensorMap result;
  for (const auto& [name, initial] : engine.initializers) result[name] = present_value(name);
  return result;
}

void Trainer::set_weights(const TensorMap& weights) {
  TensorMap writes;
  for (const auto& [name, value] : weights) {
    const auto known = engine.initializers.find(name);
    if (known == engine.initializers.end()) {
      Names names;
      for (const auto& [other, initial] : engine.initializers) names.push_back(other);
      fail<InputError>("the model has no weight {}. {}", quote(name), suggestion(name, names));
    }
    if (value.type() != known->second.type()) {
      fail<InputError>("the weight {} is {}, not {}", quote(name), known->second.type(), value.type());
    }
    writes[name] = engine.state.contains(name) ? value.cast(engine.state.at(name).dtype()) : value.clone();
  }
  for (const auto& [name, value] : writes) {
    if (engine.state.contains(name)) {
      std::copy_n(value.data(), value.bytes(), engine.state.at(name).data());
    } else {
      engine.initializers[name] = value;
      engine.forget_programs();
    }
  }
}

Model Trainer::model() const {
  proto::Model content = engine.model().content();
  proto::store_weights(content, [&](const std::string& name) {
    return engine.initializers.contains(name) ? std::optional(present_value(name)) : std::nullopt;
  });
  switch_to_inference(content);
  return Model(std::move(content));
}

}  // namespace intaglio
