#include "train/losses.h"

#include "import/ops/lookup.h"
#include "ir/op.h"
#include "train/logits.h"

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

/// The columns that labels name. Integers are columns already, unless the model's classes are integers too.
Value columns_of(const Loss& loss, Value labels, Value classes) {
  if (!is_integer(labels.dtype()) && !(classes && classes.dtype() == labels.dtype())) {
    fail<InputError>("the labels {} are {}, but they must be integers", quote(loss.target), labels.dtype());
  }
  if (is_integer(labels.dtype())) labels = cast(labels, DType::Int64);
  if (!classes || classes.dtype() != labels.dtype()) return labels;
  const auto look_up = [](const Tensors& in) { return Tensors{Vocabulary(in[1]).positions(in[0])}; };
  const Value columns = on_host({"look up", {{DType::Int64, labels.shape()}}, look_up}, {labels, classes})[0];
  const Value ignored = labels.graph().constant(Tensor::scalar(loss.settings.integer("ignore_index")));
  const Value found = is_integer(labels.dtype()) ? select(equal(labels, ignored), ignored, columns) : columns;
  return require(found, equal(found, ignored) | (found < static_cast<double>(classes.size())),
                 text("{} has a label that is no class of {}", quote(loss.target), quote(loss.prediction)));
}

Objective cross_entropy_loss(const Loss& loss, Value scores, Value target) {
  const std::int64_t last = scores.rank() - 1;
  const std::int64_t given = loss.settings.integer("axis");
  if (given < -scores.rank() || given > last) {
    fail<OptionError>("{} is {}, so it has no axis {}", quote(loss.prediction), scores.shape(), given);
  }
  const std::int64_t axis = given < 0 ? given + scores.rank() : given;
  Value logits = move_axis(logits_behind(scores, axis), axis, last);
  Value labels = shaped_like(loss, target, between(logits.shape(), 0, last), scores);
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
  const Value classes = prediction.dtype() == DType::Maps ? items(prediction)[0] : Value();
  if (classes) prediction = items(prediction)[1];
  if (!is_float(prediction.dtype())) {
    fail<OptionError>("the loss needs {} to be floating-point, not {}", quote(loss.prediction), prediction.dtype());
  }
  if (prediction.size() == 0) {
    fail<InputError>("{} is {}, so there is nothing to take a loss of", quote(loss.prediction), prediction.shape());
  }
  switch (loss.kind) {
    case Loss::Kind::CrossEntropy: return cross_entropy_loss(loss, prediction, columns_of(loss, target, classes));
    case Loss::Kind::MeanSquaredError: return squared_error_loss(loss, prediction, target);
    default: return {sum_all(widen(prediction))};
  }
}

}  // namespace intaglio
