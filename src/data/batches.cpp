#include "data/batches.h"

#include "base/layout.h"
#include "base/random.h"
#include "base/text.h"

namespace intaglio {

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
  Type type = array.type();
  const std::size_t row_bytes = array.bytes() / type.shape[0];
  type.shape[0] = std::ssize(rows);
  Tensor batch = Tensor::empty(std::move(type));
  std::byte* next = batch.data();
  for (const std::int64_t row : rows) next = std::copy_n(array.data() + (row * row_bytes), row_bytes, next);
  return batch;
}

}  // namespace intaglio
