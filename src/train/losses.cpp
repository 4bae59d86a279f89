// The losses' formulas, but for the cross-entropies. Their settings are in loss_settings.cpp.
#include "train/losses.h"

#include <cmath>

#include "ir/ctc.h"
#include "ir/op.h"
#include "train/judge.h"

namespace intaglio {
namespace {

Objective regression_loss(const Judge& judge) {
  const Value wide = widen(judge.prediction);
  const Value error = wide - judge.target_like(wide);
  if (judge.loss.kind == Loss::Kind::MeanSquaredError) return judge.reduced(square(error));
  if (judge.loss.kind == Loss::Kind::L1) return judge.reduced(abs(error));
  const double delta = judge.loss.settings.real("delta");
  return judge.reduced(select(abs(error) < delta, square(error) / 2, delta * (abs(error) - delta / 2)));
}

Objective divergence_loss(const Judge& judge) {
  const Value log_p = log_softmax(judge.logits(judge.axis()).logits, judge.axis());
  const Value given = judge.target_like(log_p);
  const Value q = judge.flag("log_target") ? exp(given) : checked_probabilities(given, judge.loss.target);
  const Value log_q = select(equal(q, 0), 0, judge.flag("log_target") ? given : log(q));
  const bool is_by_batch = judge.loss.settings.string("reduction") == "batchmean";
  return judge.reduced(select(equal(q, 0), 0, q * (log_q - log_p)),
                       is_by_batch ? scalar_like(log_p, static_cast<double>(log_p.shape()[0])) : Value());
}

Objective cosine_loss(const Judge& judge) {
  constexpr double kEpsilon = 1e-12;
  const std::int64_t axis = judge.axis();
  const Value a = widen(judge.prediction);
  const Value b = judge.target_like(a);
  const auto length = [&](Value x) { return sqrt(sum(square(x), {axis}) + kEpsilon); };
  const Shape pairs = concatenated(between(a.shape(), 0, axis), between(a.shape(), axis + 1, a.rank()));
  const Value cosine = reshape(sum(a * b, {axis}) / (length(a) * length(b)), pairs);
  if (!judge.inputs.contains("labels")) return judge.reduced(1 - cosine);
  const std::string& name = judge.loss.inputs.at("labels");
  Value labels = cast(judge.shaped(judge.inputs.at("labels"), name, pairs), a.dtype());
  labels = require(labels, equal(abs(labels), 1), text("{} holds {{}}, but it must be 1 or -1", quote(name)));
  return judge.reduced(select(labels > 0, 1 - cosine, relu(cosine - judge.loss.settings.real("margin"))));
}

Objective connectionist_loss(const Judge& judge) {
  const Loss& loss = judge.loss;
  const Shape& shape = judge.prediction.shape();
  const bool is_batch_first = judge.flag("batch_first");
  if (shape.size() != 3 || judge.target.rank() != 2 || judge.target.shape()[0] != shape[is_batch_first ? 0 : 1]) {
    fail<InputError>(
        "CTC with batch_first={} needs [{}, classes] and labels [batch, longest], but {} is {} and {} is {}",
        is_batch_first ? "True" : "False", is_batch_first ? "batch, time" : "time, batch", quote(loss.prediction),
        shape, quote(loss.target), judge.target.shape());
  }
  const Value log_p = move_axis(log_softmax(judge.logits(2).logits, 2), is_batch_first ? 1 : 0, 0);
  const Value labels = checked_integers(judge.target, loss.target);
  const Shape batch{labels.shape()[0]};
  const std::int64_t blank = loss.settings.integer("blank");
  const auto lengths = [&](const std::string& role, Value otherwise) {
    if (!judge.inputs.contains(role)) return otherwise;
    return judge.shaped(checked_integers(judge.inputs.at(role), loss.inputs.at(role)), loss.inputs.at(role), batch);
  };
  const Value ended = pad(labels, scalar_like(labels, -1), {0, 0}, {0, 1});
  const Value is_end = cast((ended < 0) | equal(ended, static_cast<double>(blank)), DType::Int64);
  const Value letters = lengths("target_lengths", reshape(argmax_of_rows(is_end), batch));
  const Value frames = lengths("input_lengths", full_like(letters, static_cast<double>(log_p.shape()[0])));
  Value losses = ctc_loss(log_p, labels, frames, letters, blank, judge.flag("zero_infinity"));
  losses = require(
      losses, logical_not(equal(losses, INFINITY)),
      text("a target in {} is too long for its frames. zero_infinity=True leaves such ones out.", quote(loss.target)));
  return judge.reduced(loss.settings.string("reduction") == "sum" ? losses
                                                                  : losses / cast(maximum(letters, 1), losses.dtype()));
}

}  // namespace

Objective build_loss(const Loss& loss, LossOperands operands) {
  const Judge judge{std::move(operands), loss};
  const Value prediction = judge.prediction;
  if (!is_float(prediction.dtype())) {
    fail<OptionError>("the loss needs {} to be floating-point, not {}", quote(loss.prediction), prediction.dtype());
  }
  if (prediction.size() == 0) {
    fail<InputError>("{} is {}, so there is nothing to take a loss of", quote(loss.prediction), prediction.shape());
  }
  switch (loss.kind) {
    case Loss::Kind::CrossEntropy: return cross_entropy_loss(judge);
    case Loss::Kind::NegativeLogLikelihood: return likelihood_loss(judge);
    case Loss::Kind::BinaryCrossEntropy: return binary_cross_entropy_loss(judge);
    case Loss::Kind::MeanSquaredError:
    case Loss::Kind::L1:
    case Loss::Kind::Huber: return regression_loss(judge);
    case Loss::Kind::KLDivergence: return divergence_loss(judge);
    case Loss::Kind::Cosine: return cosine_loss(judge);
    case Loss::Kind::CTC: return connectionist_loss(judge);
    default: return {sum_all(widen(prediction))};
  }
}

}  // namespace intaglio
