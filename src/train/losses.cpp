#include "train/losses.h"

#include "ir/op.h"

namespace intaglio {
namespace {

Shape without_trailing_one(Shape shape) {
  if (!shape.empty() && shape.back() == 1) shape.pop_back();
  return shape;
}

/// Losses never broadcast, since that would hide a mistake: [n] against [n, 1] would compare all pairs.
Value shaped_like(const Loss& loss, Value target, const Shape& wanted, Value prediction) {
  if (target.shape() != wanted && without_trailing_one(target.shape()) != wanted &&
      target.shape() != without_trailing_one(wanted)) {
    fail<InputError>("{} has the shape {}, but {} is {} and so needs {}", quote(loss.target), target.shape(),
                     quote(loss.prediction), prediction.shape(), wanted);
  }
  return reshape(target, wanted);
}

/// A model that ends in a softmax has squashed its logits once already.
Value logits_behind(Value scores, std::int64_t axis) {
  Value maker = scores;
  while (maker.is(op::Copy) || maker.is(op::Barrier)) maker = maker.node()[0];
  const bool is_squashed =
      (maker.is(op::Softmax) || maker.is(op::LogSoftmax)) && maker.node().attributes.integer("axis") == axis;
  if (!is_squashed) return scores;
  // Through the log, a gradient that is asked of the probabilities stays right.
  for (Value link = scores; !link.same(maker); link = link.node()[0]) {
    if (link.is(op::Barrier)) return maker.is(op::Softmax) ? log(scores) : scores;
  }
  return maker.node()[0];
}

Objective cross_entropy_loss(const Loss& loss, Value scores, Value target) {
  if (!is_integer(target.dtype())) {
    fail<InputError>("the labels {} are {}, but they must be integers", quote(loss.target), target.dtype());
  }
  const std::int64_t last = scores.rank() - 1;
  const std::int64_t given = loss.settings.integer("axis");
  if (given < -scores.rank() || given > last) {
    fail<OptionError>("{} is {}, so it has no axis {}", quote(loss.prediction), scores.shape(), given);
  }
  const std::int64_t axis = given < 0 ? given + scores.rank() : given;
  Value logits = move_axis(logits_behind(scores, axis), axis, last);
  Value labels = shaped_like(loss, cast(target, DType::Int64), between(logits.shape(), 0, last), scores);
  if (loss.settings.integer("shift") != 0) {
    if (last == 0 || labels.shape().back() < 2) {
      fail<InputError>("shift needs at least two positions, but {} is {}", quote(loss.target), target.shape());
    }
    logits = slice_axis(logits, last - 1, 0, labels.shape().back() - 1);
    labels = slice_axis(labels, last - 1, 1, labels.shape().back() - 1);
  }
  const std::int64_t classes = logits.shape().back();
  logits = reshape(logits, {labels.size(), classes});
  labels = reshape(labels, {labels.size(), 1});

  const Value ignored = equal(labels, labels.graph().constant(Tensor::scalar(loss.settings.integer("ignore_index"))));
  labels = select(ignored, 0, labels);
  labels = require(labels, (labels >= 0) & (labels < static_cast<double>(classes)),
                   text("the label {{}} in {} is out of range: {} has {} classes", quote(loss.target),
                        quote(loss.prediction), classes));
  const Value losses = select(ignored, 0, cross_entropy(logits, labels));
  const Value counts = logical_not(ignored);
  const Value count = sum_all(cast(counts, losses.dtype()));
  const Value is_right = equal(index_of(logits, reduce_max(logits, {1}), 1), labels) & counts;
  return {sum_all(losses) / maximum(count, 1), count, sum_all(cast(is_right, losses.dtype()))};
}

Objective squared_error_loss(const Loss& loss, Value prediction, Value target) {
  const Value wide = widen(prediction);
  const Value error = wide - cast(shaped_like(loss, target, prediction.shape(), prediction), wide.dtype());
  return {sum_all(square(error)) / static_cast<double>(error.size())};
}

Loss loss_of(Loss::Kind kind, std::string prediction, std::string target, Attributes settings = {}) {
  if (target.empty()) fail<OptionError>("the loss needs the name of its target");
  Loss loss(std::move(prediction));
  loss.kind = kind;
  loss.target = std::move(target);
  loss.settings = std::move(settings);
  return loss;
}

}  // namespace

Loss losses::CrossEntropy(std::string logits, std::string labels, const CrossEntropyOptions& options) {
  return loss_of(
      Loss::Kind::CrossEntropy, std::move(logits), std::move(labels),
      {{"axis", options.axis}, {"ignore_index", options.ignore_index}, {"shift", std::int64_t{options.shift}}});
}

Loss losses::MeanSquaredError(std::string prediction, std::string target) {
  return loss_of(Loss::Kind::MeanSquaredError, std::move(prediction), std::move(target));
}

Objective build_loss(const Loss& loss, Value prediction, Value target) {
  if (!is_float(prediction.dtype())) {
    fail<OptionError>("the loss needs {} to be floating-point, not {}", quote(loss.prediction), prediction.dtype());
  }
  if (prediction.size() == 0) {
    fail<InputError>("{} is {}, so there is nothing to take a loss of", quote(loss.prediction), prediction.shape());
  }
  switch (loss.kind) {
    case Loss::Kind::CrossEntropy: return cross_entropy_loss(loss, prediction, target);
    case Loss::Kind::MeanSquaredError: return squared_error_loss(loss, prediction, target);
    default: return {sum_all(widen(prediction))};
  }
}

}  // namespace intaglio
