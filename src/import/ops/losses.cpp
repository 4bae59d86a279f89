// Losses over classes, and sums of log-probabilities.
#include "import/ops/families.h"

namespace intaglio {
namespace {

/// `scores` are log-probabilities, with the classes last.
Value likelihood_loss(const Call& call, Value scores) {
  const std::int64_t classes = scores.shape().back();
  const std::int64_t rows = call[1].size();
  expect(call[1].shape() == between(scores.shape(), 0, scores.rank() - 1) && (classes > 0 || rows == 0),
         "labels of shape {} do not fit scores of shape {}", call[1].shape(), call[0].shape());
  expect(!call[2] || call[2].shape() == Shape{classes}, "there must be one weight for each of {} classes", classes);

  const Value given = reshape(cast(call[1], DType::Int64), {rows, 1});
  const Value ignored = call.has("ignore_index") ? equal(given, static_cast<double>(call.integer("ignore_index")))
                                                 : call.graph().full({DType::Bool, given.shape()}, 0);
  Value labels = select(ignored, 0, given);
  labels = require(labels, (labels >= 0) & (labels < static_cast<double>(classes)),
                   text("the label {{}} is out of range for {} classes", classes));
  const Value weights = select(ignored, 0, call[2] ? take(widen(call[2]), labels, 0) : scalar_like(scores, 1));
  const Value losses = select(ignored, 0, -take_along(reshape(scores, {rows, classes}), labels, 1)) * weights;

  const std::string& reduction = call.choice("reduction", {"none", "sum", "mean"});
  if (reduction == "none") return cast(reshape(losses, call[1].shape()), call[0].dtype());
  return cast(reduction == "sum" ? sum_all(losses) : sum_all(losses) / sum_all(weights), call[0].dtype());
}

Value log_add_exp(Value a, Value b) {
  // Unlike `maximum`, a selection keeps the second derivative right where the two are equal.
  const Value a_leads = (a > b) | is_nan(a);
  const Value high = select(a_leads, a, b);
  return high + log1p(exp(select(abs(high) < INFINITY, select(a_leads, b, a) - high, -INFINITY)));
}

/// Each pass doubles the span that an element has gathered.
Value log_cum_sum_exp(const Call& call) {
  Value x = widen(call[0]);
  const std::int64_t axis = call.axis(x.rank());
  const std::int64_t size = x.shape()[axis];
  for (std::int64_t span = 1; span < size; span *= 2) {
    const Value rest = log_add_exp(slice_axis(x, axis, 0, size - span), slice_axis(x, axis, span, size - span));
    x = concat({slice_axis(x, axis, 0, span), rest}, axis);
  }
  return cast(x, call[0].dtype());
}

}  // namespace

void add_losses(OperatorRegistry& ops) {
  Definition loss{.inputs = {{"scores", kFloats}, setting("labels", kIndices), optional_setting("weights", like(0))},
                  .attributes = {{"reduction", "mean"}, allowed("ignore_index", 0)}};
  ops.add("NegativeLogLikelihoodLoss", since(12), loss,
          [](const Call& call) { return likelihood_loss(call, channels_last(widen(call[0]))); });
  loss.outputs = 2;
  ops.add("SoftmaxCrossEntropyLoss", since(12), loss, [](const Call& call) {
    // Unlike `cross_entropy`, this keeps a loss that is far below the precision of 1.
    const Value scores = log_softmax(channels_last(widen(call[0])), call[0].rank() - 1);
    return Values{likelihood_loss(call, scores), cast(channels_second(scores), call[0].dtype())};
  });
  ops.add("LogCumSumExp", since(29), {.inputs = {{"X", kFloats}}, .attributes = {{"axis", 0}}}, log_cum_sum_exp);
}

}  // namespace intaglio
