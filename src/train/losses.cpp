// The losses' formulas. Their settings are in loss_settings.cpp.
#include "train/losses.h"

#include <cmath>

#include "import/ops/lookup.h"
#include "ir/ctc.h"
#include "ir/op.h"
#include "train/logits.h"

namespace intaglio {
namespace {

bool agree_but_for_a_trailing_one(const Shape& a, const Shape& b) {
  return a == b || a == concatenated(b, {1}) || b == concatenated(a, {1});
}

Value count_of(Value flags, Value like) { return sum_all(cast(flags, like.dtype())); }
Value argmax_of_rows(Value x) { return index_of(x, reduce_max(x, {1}), 1); }

/// A loss and its operands, with what the formulas have in common.
struct Judge : LossOperands {
  const Loss& loss;

  bool flag(std::string_view setting) const { return loss.settings.integer(setting) != 0; }

  std::int64_t axis() const {
    const std::int64_t given = loss.settings.integer("axis");
    if (given < -prediction.rank() || given >= prediction.rank()) {
      fail<OptionError>("{} is {}, so it has no axis {}", quote(loss.prediction), prediction.shape(), given);
    }
    return given < 0 ? given + prediction.rank() : given;
  }

  /// Losses never broadcast, since that would hide a mistake: [n] against [n, 1] would compare all pairs.
  Value shaped(Value given, const std::string& name, const Shape& wanted) const {
    if (!agree_but_for_a_trailing_one(given.shape(), wanted)) {
      fail<InputError>("{} has the shape {}, but {} is {} and so needs {}", quote(name), given.shape(),
                       quote(loss.prediction), prediction.shape(), wanted);
    }
    return reshape(given, wanted);
  }

  Value target_like(Value like) const { return cast(shaped(target, loss.target, like.shape()), like.dtype()); }

  Value integers(Value given, const std::string& name) const {
    if (is_integer(given.dtype())) return cast(given, DType::Int64);
    fail<InputError>("the labels {} are {}, but they must be integers", quote(name), given.dtype());
  }

  Value probabilities(Value given, const std::string& name) const {
    constexpr double kRounding = 1e-3;
    return require(given, (given >= 0) & (given <= 1 + kRounding),
                   text("{} holds {{}}, but the loss needs probabilities, from 0 to 1", quote(name)));
  }

  /// A setting with a number for each place along the last axis of `like`, or unset if it is empty.
  Value weights(std::string_view setting, Value like, bool may_be_one = false) const {
    const Reals& numbers = loss.settings.reals(setting);
    if (numbers.empty()) return {};
    const std::int64_t places = like.rank() == 0 ? 1 : like.shape().back();
    if (may_be_one && numbers.size() == 1) return scalar_like(like, numbers[0]);
    if (std::ssize(numbers) != places) {
      fail<OptionError>("{} has {} numbers, but {} has {} classes", setting, numbers.size(), quote(loss.prediction),
                        places);
    }
    Tensor tensor = Tensor::zeros({DType::Float64, {places}});
    std::ranges::copy(numbers, tensor.values<double>().begin());
    return like.graph().constant(tensor.cast(like.dtype()));
  }

  void tell_of_unsquashing() const {
    notice(text("{} holds probabilities, so the loss takes the logits behind them. unsquash=False takes it as it is.",
                quote(loss.prediction)));
  }

  Unsquashed logits(std::int64_t along) const {
    Unsquashed found = flag("unsquash") ? logits_behind(prediction, along) : Unsquashed{prediction};
    if (found.were_probabilities) tell_of_unsquashing();
    found.logits = widen(found.logits);
    return found;
  }

  /// Without a `count`, the mean is over all elements.
  Objective reduced(Value losses, Value count = {}) const {
    const Value total = sum_all(losses);
    if (loss.settings.string("reduction") == "sum") return {total};
    if (!count)
      return {total / static_cast<double>(losses.size()), scalar_like(total, static_cast<double>(losses.size()))};
    return {total / select(count > 0, count, 1), count};
  }
};

/// The columns that labels name. Integers are columns already, unless the model's classes are integers too.
Value columns_of(const Judge& judge, Value ignored) {
  const Value classes = judge.classes;
  const bool are_keys = classes && classes.dtype() == judge.target.dtype() && !is_integer(classes.dtype());
  const Value labels = are_keys ? judge.target : judge.integers(judge.target, judge.loss.target);
  if (!classes || classes.dtype() != labels.dtype()) return labels;
  const auto look_up = [](const Tensors& in) { return Tensors{Vocabulary(in[1]).positions(in[0])}; };
  const Value columns = on_host({"look up", {{DType::Int64, labels.shape()}}, look_up}, {labels, classes})[0];
  const Value found = are_keys ? columns : select(equal(labels, ignored), ignored, columns);
  return require(found, equal(found, ignored) | (found < static_cast<double>(classes.size())),
                 text("{} has a label that is no class of {}", quote(judge.loss.target), quote(judge.loss.prediction)));
}

/// For `shift`, the targets from the second position on. They have the classes, or a 1, as their last axis.
Value next_targets(const Judge& judge, Value target) {
  const std::int64_t time = target.rank() - 2;
  if (time < 0 || target.shape()[time] < 2) {
    fail<InputError>("shift needs at least two positions, but {} is {}", quote(judge.loss.target),
                     judge.target.shape());
  }
  return slice_axis(target, time, 1, target.shape()[time] - 1);
}

Value as_rows(Value x) { return reshape(x, {x.size() / x.shape().back(), x.shape().back()}); }

/// `scores` have the classes last. They are logits, or else log-probabilities.
Objective against_labels(const Judge& judge, Value given_scores, bool are_logits, double smoothing) {
  const Value ignored = given_scores.graph().constant(Tensor::scalar(judge.loss.settings.integer("ignore_index")));
  const Shape positions = between(given_scores.shape(), 0, given_scores.rank() - 1);
  Value labels =
      reshape(judge.shaped(columns_of(judge, ignored), judge.loss.target, positions), concatenated(positions, {1}));
  if (judge.flag("shift")) {
    // The last position is ignored rather than cut off, which would copy all the logits.
    labels = next_targets(judge, labels);
    Ints after(labels.rank());
    after[labels.rank() - 2] = 1;
    labels = pad(labels, ignored, Ints(labels.rank()), after);
  }
  labels = as_rows(labels);
  const Value scores = as_rows(given_scores);
  const std::int64_t classes = scores.shape()[1];
  const Value counts = logical_not(equal(labels, ignored));
  labels = select(counts, labels, 0);
  labels = require(labels, (labels >= 0) & (labels < static_cast<double>(classes)),
                   text("the label {{}} in {} is out of range: {} has {} classes", quote(judge.loss.target),
                        quote(judge.loss.prediction), classes));

  Value losses = are_logits ? cross_entropy(scores, labels) : -take_along(scores, labels, 1);
  Value shares = cast(counts, losses.dtype());
  const Value weights = judge.weights("weight", scores);
  if (weights) {
    shares = shares * take(weights, labels, 0);
    losses = losses * shares;
  }
  if (smoothing > 0) {
    const Value all = log_softmax(scores, 1);
    losses = (1 - smoothing) * losses - smoothing * mean(weights ? all * weights : all, {1});
  }
  Objective objective = judge.reduced(select(counts, losses, 0), sum_all(shares));
  objective.correct = count_of(equal(argmax_of_rows(scores), labels) & counts, losses);
  objective.judged = count_of(counts, losses);
  return objective;
}

Objective against_probabilities(const Judge& judge, Value logits, Value given, double smoothing) {
  if (judge.flag("shift")) {
    given = next_targets(judge, given);
    logits = slice_axis(logits, logits.rank() - 2, 0, given.shape()[given.rank() - 2]);
  }
  const Value scores = as_rows(logits);
  const Value target = as_rows(judge.probabilities(given, judge.loss.target));
  Value shares = (1 - smoothing) * target + smoothing / static_cast<double>(scores.shape()[1]);
  if (const Value weights = judge.weights("weight", scores)) shares = shares * weights;
  Objective objective = judge.reduced(-sum(select(shares > 0, shares * log_softmax(scores, 1), 0), {1}));
  objective.correct = count_of(equal(argmax_of_rows(scores), argmax_of_rows(target)), scores);
  objective.judged = scalar_like(scores, static_cast<double>(scores.shape()[0]));
  return objective;
}

Objective cross_entropy_loss(const Judge& judge) {
  const std::int64_t axis = judge.axis();
  const std::int64_t last = judge.prediction.rank() - 1;
  const Value logits = judge.logits(axis).logits;
  const double smoothing = judge.loss.settings.real("label_smoothing");
  if (!is_float(judge.target.dtype()) || judge.target.shape() != logits.shape()) {
    return against_labels(judge, move_axis(logits, axis, last), true, smoothing);
  }
  return against_probabilities(judge, move_axis(logits, axis, last), move_axis(judge.target_like(logits), axis, last),
                               smoothing);
}

Objective likelihood_loss(const Judge& judge) {
  const auto [logits, were_probabilities] = judge.logits(judge.axis());
  const Value scores = were_probabilities ? logits : widen(judge.prediction);
  return against_labels(judge, move_axis(scores, judge.axis(), scores.rank() - 1), were_probabilities, 0);
}

/// The logarithms of p and of 1 - p.
using BothLogarithms = std::pair<Value, Value>;

/// For each of several classes along the last axis. 1 - p of the likeliest is the sum of the others.
BothLogarithms one_against_the_rest(Value logits) {
  constexpr double kNothing = -1e30;
  const std::int64_t last = logits.rank() - 1;
  const Value log_p = log_softmax(logits, last);
  const Value is_likely = log_p > std::log(0.6);
  return {log_p, select(is_likely, log_sum_exp(select(is_likely, kNothing, log_p), {last}),
                        log1p(-exp(select(is_likely, kNothing, log_p))))};
}

BothLogarithms binary_logarithms(const Judge& judge) {
  const auto of_logit = [](Value z) { return BothLogarithms{log_sigmoid(z), log_sigmoid(-z)}; };
  const Value p = judge.prediction;
  if (const Value z = judge.flag("unsquash") ? logit_behind(p) : Value()) {
    judge.tell_of_unsquashing();
    return of_logit(widen(z));
  }
  if (p.rank() > 0 && judge.flag("unsquash") && !logits_behind(p, p.rank() - 1).logits.same(p)) {
    return one_against_the_rest(judge.logits(p.rank() - 1).logits);
  }
  if (judge.flag("from_logits")) return of_logit(widen(p));
  const auto bounded_log = [](Value x) { return select(x > 0, maximum(log(select(x > 0, x, 1)), -100), -100); };
  const Value checked = judge.probabilities(widen(p), judge.loss.prediction);
  return {bounded_log(checked), bounded_log(1 - checked)};
}

Objective binary_cross_entropy_loss(const Judge& judge) {
  auto [log_p, log_q] = binary_logarithms(judge);
  const std::int64_t last = log_p.rank() - 1;
  const bool is_pair = last > 0 && log_p.shape()[last] == 2 && logits_behind(judge.prediction, last).were_probabilities;
  Value target = judge.target;
  if (is_pair && agree_but_for_a_trailing_one(target.shape(), between(log_p.shape(), 0, last))) {
    // One target for the probabilities of no and yes.
    log_p = slice_axis(log_p, last, 1, 1);
    log_q = slice_axis(log_q, last, 1, 1);
    if (judge.classes && !is_float(target.dtype())) {
      target = columns_of(judge, target.graph().constant(Tensor::scalar(std::int64_t{-1})));
    }
  }
  target = cast(judge.shaped(target, judge.loss.target, log_p.shape()), log_p.dtype());
  target = judge.probabilities(target, judge.loss.target);
  const Value positive = judge.weights("pos_weight", log_p, true);
  Value losses = -((positive ? positive * target : target) * log_p + (1 - target) * log_q);
  if (const Value weights = judge.weights("weight", log_p, true)) losses = losses * weights;
  Objective objective = judge.reduced(losses);
  objective.correct = count_of(equal(log_p > log_q, target > 0.5), losses);
  objective.judged = scalar_like(losses, static_cast<double>(losses.size()));
  return objective;
}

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
  const Value q = judge.flag("log_target") ? exp(given) : judge.probabilities(given, judge.loss.target);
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
  const Value labels = judge.integers(judge.target, loss.target);
  const Shape batch{labels.shape()[0]};
  const std::int64_t blank = loss.settings.integer("blank");
  const auto lengths = [&](const std::string& role, Value otherwise) {
    if (!judge.inputs.contains(role)) return otherwise;
    return judge.shaped(judge.integers(judge.inputs.at(role), loss.inputs.at(role)), loss.inputs.at(role), batch);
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
