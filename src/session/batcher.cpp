#include "session/batcher.h"

#include "base/layout.h"
#include "base/text.h"

namespace intaglio {
namespace {

constexpr std::int64_t kDefaultBatchSize = 32;

/// The declared shape of one example, if it is fixed.
std::optional<Shape> example_shape(const Dimensions& declared) {
  Shape shape;
  for (std::size_t axis = 1; axis < declared.size(); ++axis) {
    const auto* size = std::get_if<std::int64_t>(&declared[axis]);
    if (!size) return std::nullopt;
    shape.push_back(*size);
  }
  return shape;
}

/// Whether reshaping can mean only one thing: the shapes differ in sizes of 1, or one of them is flat.
bool is_plain_reshape(Shape from, Shape to) {
  std::erase(from, 1);
  std::erase(to, 1);
  return from == to || (element_count(from) == element_count(to) && (from.size() == 1 || to.size() == 1));
}

}  // namespace

Batcher::Batcher(Trainer& trainer, TensorMap data, std::int64_t batch_size)
    : trainer_(trainer), data_(std::move(data)), examples_(example_count(data_)) {
  if (batch_size < 0) fail<OptionError>("batch_size must be positive, not {}", batch_size);
  for (const ValueInfo& input : trainer.engine.model().inputs()) {
    if (const auto array = data_.find(input.name); array != data_.end()) conform(input, array->second);
  }
  batch_size_ = std::min(examples_, batch_size > 0       ? batch_size
                                    : declared_size_ > 0 ? declared_size_
                                                         : kDefaultBatchSize);
}

void Batcher::conform(const ValueInfo& input, Tensor& array) {
  if (array.dtype() != input.dtype &&
      (is_float(input.dtype) || (input.dtype == DType::Int64 && is_integer(array.dtype())))) {
    conversions_[input.name] = input.dtype;
    trainer_.notice(
        text("the {} data for {} is converted to {}, and not scaled.", array.dtype(), quote(input.name), input.dtype));
  }
  if (!input.shape || input.shape->empty()) return;
  if (const auto* size = std::get_if<std::int64_t>(&input.shape->front())) declared_size_ = *size;
  const Shape given = between(array.shape(), 1, std::ssize(array.shape()));
  if (const auto wanted = example_shape(*input.shape); wanted && *wanted != given && is_plain_reshape(given, *wanted)) {
    array = array.reshape(concatenated({examples_}, *wanted));
    trainer_.notice(text("each example for {} is reshaped from {} to {}.", quote(input.name), given, *wanted));
  }
}

TensorMap Batcher::feeds_for(const Ints& rows) const {
  TensorMap feeds;
  for (const auto& [name, array] : data_) {
    feeds[name] = take_rows(array, rows).cast(conversions_.contains(name) ? conversions_.at(name) : array.dtype());
  }
  return feeds;
}

std::vector<Tensor> Batcher::run(const Ints& order, std::int64_t batch, const Work& work) {
  Ints rows = between(order, batch * batch_size_, std::min((batch + 1) * batch_size_, std::ssize(order)));
  const auto real = std::ssize(rows);
  // Exporters write the batch size into Reshape and the like, even where nothing else depends on it.
  const bool can_fill_up = real < declared_size_ && !trainer_.options.loss.target.empty();
  try {
    if (!fills_up_) return work(feeds_for(rows), real);
  } catch (ModelError& error) {
    if (declared_size_ > 0 && real > declared_size_) {
      error.advise(text("Use batches of at most {}, or export the model with an open batch size.", declared_size_));
    }
    if (!can_fill_up) throw;
    fills_up_ = true;
    trainer_.notice(
        text("the model runs only on batches of {}, so smaller ones are filled up with repeated examples, which do not "
             "count in the loss.",
             declared_size_));
  }
  for (std::int64_t i = real; i < declared_size_; ++i) rows.push_back(rows[i - real]);
  return work(feeds_for(rows), real);
}

}  // namespace intaglio
