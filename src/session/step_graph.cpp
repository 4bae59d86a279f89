// The graphs of a Trainer's programs: forward, loss and backward; then accumulation, clipping and the update.
#include <cmath>

#include "base/element.h"
#include "base/layout.h"
#include "base/text.h"
#include "session/trainer.h"

namespace intaglio {
namespace {

constexpr std::string_view kGradientSuffix = ".grad";

auto state_of(Trace& trace) {
  return [&trace](const std::string& name) { return trace.state(name); };
}

/// An anchor that is no gradient.
Value forward_anchor(const std::string& anchor, Importer& importer, const Objective& objective, Rows rows) {
  const auto or_else = [&](Value part, std::int64_t fallback) {
    return part ? part : scalar_like(objective.loss, static_cast<double>(fallback));
  };
  if (anchor == kCountAnchor) return or_else(objective.count, rows.real);
  if (anchor == kJudgedAnchor) return or_else(objective.judged, -1);
  if (anchor == kCorrectAnchor) return or_else(objective.correct, -1);
  return importer.value(anchor);
}

}  // namespace

std::optional<std::string> Trainer::differentiated_by(const std::string& anchor) const {
  if (!anchor.ends_with(kGradientSuffix) || engine.blueprint().find(anchor) != Blueprint::kAbsent) return std::nullopt;
  return anchor.substr(0, anchor.size() - kGradientSuffix.size());
}

void Trainer::trace_job(Trace& trace, Job job, Rows rows, const Names& anchors) {
  if (options.vmap && trace.map_examples(options.loss.target.empty() ? options.loss.prediction : "")) {
    notice("the model declares a batch of 1, so it is mapped over the examples of a batch. vmap=False turns that off.");
  }
  if (job == Job::Measure) return trace_measure(trace, rows, anchors);
  if (job == Job::Apply) {
    accumulator.trace_store(trace, {}, trace.graph.full({DType::Float64, {}}, 0));
    return trace_update(trace, {accumulator.trace_held(trace)});
  }
  const Gradients batch = trace_backward(trace, rows, anchors);
  if (job == Job::Step) return trace_update(trace, batch);

  const Values sums = accumulator.trace_sum(trace, batch);
  const Value count = accumulator.trace_count(trace);
  const auto if_taken = [&](Value next) { return batch.are_taken ? select(batch.are_taken, next, count) : next; };
  if (job == Job::Accumulate) return accumulator.trace_store(trace, sums, if_taken(count + 1));
  if (job == Job::Finish) {
    accumulator.trace_store(trace, {}, if_taken(full_like(count, 0)));
    return trace_update(trace, {.values = sums, .are_taken = batch.are_taken});
  }
  const Value is_due = count + 1 >= static_cast<double>(options.accumulate);
  accumulator.trace_store(trace, sums, if_taken(select(is_due, 0, count + 1)));
  trace_update(trace, {.values = sums, .are_taken = batch.are_taken ? batch.are_taken & is_due : is_due});
}

Objective Trainer::trace_objective(Trace& trace, Importer& importer, Rows rows) {
  return trace_loss(options.loss, {.blueprint = engine.blueprint(),
                                   .importer = importer,
                                   .feed = [&](const std::string& name) { return trace.feed(name); },
                                   .rows = rows.real,
                                   .fed_rows = rows.fed,
                                   .notice = [this](const std::string& message) { notice(message); }});
}

void Trainer::trace_measure(Trace& trace, Rows rows, const Names& anchors) {
  Importer importer = trace.importer(Mode::Inference);
  const Objective objective = trace_objective(trace, importer, rows);
  trace.graph.outputs.push_back({"loss", objective.loss});
  for (const std::string& anchor : anchors) {
    trace.graph.outputs.push_back({anchor, forward_anchor(anchor, importer, objective, rows)});
  }
}

Gradients Trainer::trace_backward(Trace& trace, Rows rows, const Names& anchors) {
  Names wrt = choice.trainable;
  for (const std::string& anchor : anchors) {
    if (const auto name = differentiated_by(anchor); name && !contains(wrt, *name)) wrt.push_back(*name);
  }
  if (options.stochastic_rounding) round_weights(trace);
  const Mode mode = !options.training_mode ? Mode::AsInFile : *options.training_mode ? Mode::Training : Mode::Inference;
  Importer importer = trace.importer(mode, {wrt.begin(), wrt.end()});
  const Objective objective = trace_objective(trace, importer, rows);
  const Value loss = objective.loss;
  const Value scale = automatic_scale_ ? LossScale::trace_value(state_of(trace))
                                       : trace.graph.full({DType::Float64, {}}, options.loss_scale.value_or(1));
  const Values tensors = importer.values(wrt);
  Gradients gradients{gradient(loss, cast(scale, loss.dtype()), tensors)};
  for (Value& value : gradients.values) value = widen(value);
  if (uniform_value(scale) != 1) gradients.scale = 1 / scale;

  trace.graph.outputs.push_back({"loss", loss});
  for (const std::string& anchor : anchors) {
    const std::optional<std::string> name = differentiated_by(anchor);
    const std::size_t which = name ? std::ranges::find(wrt, *name) - wrt.begin() : 0;
    trace.graph.outputs.push_back({anchor, name ? cast(scaled(gradients, which), tensors[which].dtype())
                                                : forward_anchor(anchor, importer, objective, rows)});
  }
  gradients.values.resize(choice.trainable.size());
  trace.graph.outputs.front().value = guard(trace, loss, gradients);
  return gradients;
}

/// Of float32 weights only those that products may read are rounded, so not the biases and the scales.
void Trainer::round_weights(Trace& trace) const {
  const Value key = trace.graph.input(std::string(kRandomKey), {DType::UInt64, {}});
  std::int64_t stream = 0;  // those of the model's nodes are not negative
  for (const std::string& name : choice.trainable) {
    const Type& type = engine.initializers.at(name).type();
    const bool is_narrow = type.dtype == DType::Float16 || type.dtype == DType::BFloat16;
    const std::optional<DType> narrow = is_narrow ? type.dtype : narrow_type(engine.numerics.precision);
    if (!is_narrow && (!narrow || type.dtype != DType::Float32 || type.shape.size() < 2)) continue;
    const Value noise = random(key, type.shape, --stream);
    trace.substitute(name, cast(round_stochastically(trace.state(name), *narrow, noise), type.dtype));
  }
}

/// Returns the loss, behind the checks that come before the commit point. With an automatic scale, a gradient that is
/// not finite is no error: it only keeps all but that scale from changing.
Value Trainer::guard(Trace& trace, Value loss, Gradients& gradients) const {
  Value checked = require(
      loss, abs(loss) < INFINITY,
      text("the loss is {{}}, {}. Check the data for NaN and infinities, or lower the learning rate.", kLossNotFinite));
  const bool is_wanted =
      automatic_scale_ || options.loss_scale || options.clip_norm || options.clip_value || options.check_finite;
  if (!is_wanted) return checked;

  const Values sizes = magnitudes(gradients.values, options.clip_norm && !options.clip_value);
  if (automatic_scale_) {
    Value total = cast(checked, DType::Float64);  // so that a faulty loss is the first to be reported
    for (const Value size : sizes) total = total + size;
    gradients.are_taken = total < INFINITY;
    for (auto& [name, next] : trace.graph.updates) next = select(gradients.are_taken, next, trace.state(name));
    automatic_scale_->trace_update(state_of(trace), gradients.are_taken);
    return checked;
  }
  const std::string_view advice = options.loss_scale > 1 ? "Lower loss_scale, or leave it to be found automatically."
                                  : options.check_finite ? "Lower the learning rate."
                                                         : "With check_finite=True the error names the node.";
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    checked = require(checked, sizes[i] < INFINITY,
                      text("the loss is {{}}, but the gradient of {} is NaN or overflows, {}. {}",
                           quote(choice.trainable[i]), kLossNotFinite, advice));
  }
  return checked;
}

void Trainer::trace_update(Trace& trace, Gradients gradients) const {
  gradients = clipped(std::move(gradients), options.clip_value, options.clip_norm);
  std::ranges::move(updater_->trace(state_of(trace), gradients), std::back_inserter(trace.graph.updates));
}

}  // namespace intaglio
