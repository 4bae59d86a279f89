#include "data/batches.h"

#include "base/layout.h"
#include "base/random.h"
#include "base/text.h"

namespace intaglio {
namespace {

class ArraysInBatches : public Dataset {
 public:
  explicit ArraysInBatches(TensorMap arrays) : arrays_(std::move(arrays)), size_(example_count(arrays_)) {}

  std::int64_t size() const override { return size_; }
  TensorMap batch(std::span<const std::int64_t> indices, std::optional<std::uint64_t> /*key*/) const override {
    TensorMap batch;
    for (const auto& [name, array] : arrays_) batch.emplace_hint(batch.end(), name, take_rows(array, indices));
    return batch;
  }

 private:
  TensorMap arrays_;
  std::int64_t size_;
};

class SomeExamples : public Dataset {
 public:
  SomeExamples(SharedDataset whole, Ints indices) : whole_(std::move(whole)), indices_(std::move(indices)) {}

  std::int64_t size() const override { return std::ssize(indices_); }
  TensorMap batch(std::span<const std::int64_t> indices, std::optional<std::uint64_t> key) const override {
    return whole_->batch(permuted(indices_, {indices.begin(), indices.end()}), key);
  }

 private:
  SharedDataset whole_;
  Ints indices_;
};

/// Copies `example` to the start of each axis of `block`.
void place_example(const Tensor& example, const Layout& block, std::byte* to) {
  if (example.size() == 0) return;
  const std::size_t element = size_of(example.dtype());
  Layout runs{example.shape(), block.strides};
  std::size_t run_bytes = element;
  for (bool is_whole = true; is_whole && !runs.shape.empty(); runs.shape.pop_back(), runs.strides.pop_back()) {
    run_bytes *= runs.shape.back();
    is_whole = runs.shape.back() == block.shape[runs.shape.size() - 1];
  }
  for (const std::byte* from = example.data(); const std::int64_t position : runs.positions()) {
    std::copy_n(from, run_bytes, to + (position * element));
    from += run_bytes;
  }
}

}  // namespace

std::int64_t example_count(const TensorMap& data) {
  if (data.empty()) fail<InputError>("no data was given");
  const auto& [first_name, first] = *data.begin();
  for (const auto& [name, array] : data) {
    if (array.shape().empty()) fail<InputError>("{} is a scalar, so it cannot be cut into batches", quote(name));
    if (array.shape()[0] != first.shape()[0]) {
      fail<InputError>("{} has {} examples, but {} has {}", quote(first_name), first.shape()[0], quote(name),
                       array.shape()[0]);
    }
  }
  if (first.shape()[0] == 0) fail<InputError>("{} has no examples", quote(first_name));
  return first.shape()[0];
}

Ints shuffled(std::int64_t count, std::uint64_t key) {
  // Not std::shuffle, whose order differs between standard libraries.
  Ints order = range(count);
  for (std::size_t i = order.size(); i > 1; --i) std::swap(order[i - 1], order[random_bits(key, i) % i]);
  return order;
}

Tensor take_rows(const Tensor& array, std::span<const std::int64_t> rows) {
  if (is_container(array.dtype())) {
    Tensors items;
    for (const std::int64_t row : rows) items.push_back(array.items()[row]);
    return Tensor::container(array.dtype(), std::move(items));
  }
  Type type = array.type();
  const std::size_t row_bytes = array.bytes() / type.shape[0];
  type.shape[0] = std::ssize(rows);
  const auto is_jump = [](std::int64_t row, std::int64_t next) { return next != row + 1; };
  if (!rows.empty() && std::ranges::adjacent_find(rows, is_jump) == rows.end()) {
    return Tensor::borrow(std::move(type), array.data() + (rows[0] * row_bytes), std::make_shared<Tensor>(array));
  }
  Tensor batch = Tensor::empty(std::move(type));
  std::byte* next = batch.data();
  for (const std::int64_t row : rows) __builtin_prefetch(array.data() + (row * row_bytes));
  for (const std::int64_t row : rows) next = std::copy_n(array.data() + (row * row_bytes), row_bytes, next);
  return batch;
}

SharedDataset dataset_of(TensorMap arrays) { return std::make_shared<ArraysInBatches>(std::move(arrays)); }

SharedDataset subset_of(SharedDataset whole, Ints indices) {
  return std::make_shared<SomeExamples>(std::move(whole), std::move(indices));
}

Shape enclosing_shape(std::span<const Tensor> examples) {
  // An empty list has no rank of its own.
  const auto full = std::ranges::find_if(examples, [](const Tensor& example) { return example.size() > 0; });
  Shape shape = (full == examples.end() ? examples.front() : *full).shape();
  for (const Tensor& example : examples) {
    if (is_container(example.dtype())) fail<InputError>("an example is a {}, not an array", example.dtype());
    if (example.size() == 0) continue;
    if (example.shape().size() != shape.size()) {
      fail<InputError>("examples of the shapes {} and {} cannot share a batch", full->shape(), example.shape());
    }
    std::ranges::transform(shape, example.shape(), shape.begin(), std::ranges::max);
  }
  return shape;
}

Tensor padded_stack(std::span<const Tensor> examples, const Shape& shape, const Tensor& filler) {
  Tensor batch = Tensor::empty({filler.dtype(), concatenated({std::ssize(examples)}, shape)});
  std::copy_n(filler.data(), std::min(filler.bytes(), batch.bytes()), batch.data());
  for (std::size_t filled = filler.bytes(); filled < batch.bytes(); filled *= 2) {
    std::copy_n(batch.data(), std::min(filled, batch.bytes() - filled), batch.data() + filled);
  }
  const Layout block = Layout::dense(shape);
  const std::size_t block_bytes = Type{filler.dtype(), shape}.bytes();
  for (std::size_t i = 0; i < examples.size(); ++i) place_example(examples[i], block, batch.data() + (i * block_bytes));
  // Strings are addresses, which must outlive the examples.
  return batch.dtype() == DType::String ? batch.clone() : batch;
}

}  // namespace intaglio
