// The cross-entropies.
#include <cmath>

#include "import/ops/lookup.h"
#include "ir/op.h"
#include "train/judge.h"

namespace intaglio {
namespace {

Value count_of(Value flags, Value like) { return sum_all(cast(flags, like.dtype())); }

/// The columns that labels name. Integers are columns already, unless the model's classes are integers too.
Value columns_of(const Judge& judge, Value ignored) {
  const Value classes = judge.classes;
  const bool are_keys = classes && classes.dtype() == judge.target.dtype() && !is_integer(classes.dtype());
  const Value labels = are_keys ? judge.target : checked_integers(judge.target, judge.loss.target);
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
  const Value target = as_rows(checked_probabilities(given, judge.loss.target));
  Value shares = (1 - smoothing) * target + smoothing / static_cast<double>(scores.shape()[1]);
  if (const Value weights = judge.weights("weight", scores)) shares = shares * weights;
  Objective objective = judge.reduced(-sum(select(shares > 0, shares * log_softmax(scores, 1), 0), {1}));
  objective.correct = count_of(equal(argmax_of_rows(scores), argmax_of_rows(target)), scores);
  objective.judged = scalar_like(scores, static_cast<double>(scores.shape()[0]));
  return objective;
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
  const Value checked = checked_probabilities(widen(p), judge.loss.prediction);
  return {bounded_log(checked), bounded_log(1 - checked)};
}

/// A vector of sigmoids is a batch of single ones, and no set of classes.
void add_class_axis(Judge& judge) {
  const Value p = judge.prediction;
  if (p.rank() == 1 && judge.target.size() == p.size() && judge.flag("unsquash") && logit_behind(p)) {
    judge.prediction = reshape(p, {p.size(), 1});
  }
}

}  // namespace

Objective cross_entropy_loss(Judge judge) {
  add_class_axis(judge);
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

Objective likelihood_loss(Judge judge) {
  add_class_axis(judge);
  const Value logits = judge.logits(judge.axis()).logits;
  // Unsquashed, log-probabilities are the same numbers, but finite even where an exporter wrote log(softmax(z)).
  const bool was_squashed =
      judge.flag("unsquash") && !logits_behind(judge.prediction, judge.axis()).logits.same(judge.prediction);
  return against_labels(judge, move_axis(logits, judge.axis(), logits.rank() - 1), was_squashed, 0);
}

Objective binary_cross_entropy_loss(const Judge& judge) {
  auto [log_p, log_q] = binary_logarithms(judge);
  const std::int64_t last = log_p.rank() - 1;
  const Unsquashed pair = last > 0 && log_p.shape()[last] == 2 ? logits_behind(judge.prediction, last) : Unsquashed();
  const bool is_pair = pair.were_probabilities && !pair.were_independent && judge.flag("unsquash");
  Judge binary = judge;
  if (is_pair && agree_but_for_a_trailing_one(judge.target.shape(), between(log_p.shape(), 0, last))) {
    // One target for the probabilities of no and yes.
    log_p = slice_axis(log_p, last, 1, 1);
    log_q = slice_axis(log_q, last, 1, 1);
    if (judge.classes && (is_integer(judge.target.dtype()) || judge.target.dtype() == DType::String)) {
      binary.target = columns_of(judge, log_p.graph().constant(Tensor::scalar(std::int64_t{-1})));
    }
  }
  const Value target = checked_probabilities(binary.target_like(log_p), judge.loss.target);
  const Value positive = judge.weights("pos_weight", log_p, true);
  Value losses = -((positive ? positive * target : target) * log_p + (1 - target) * log_q);
  if (const Value weights = judge.weights("weight", log_p, true)) losses = losses * weights;
  Objective objective = judge.reduced(losses);
  objective.correct = count_of(equal(log_p > log_q, target > 0.5), losses);
  objective.judged = scalar_like(losses, static_cast<double>(losses.size()));
  return objective;
}

}  // namespace intaglio
