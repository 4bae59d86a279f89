#include "base/layout.h"

#include <numeric>

namespace intaglio {

Layout Layout::dense(Shape shape) {
  Ints strides(shape.size());
  std::int64_t stride = 1;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = shape[axis] == 1 ? 0 : stride;
    stride *= shape[axis];
  }
  return {std::move(shape), std::move(strides)};
}

bool Layout::is_dense() const {
  std::int64_t stride = 1;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] != 1 && strides[axis] != stride) return element_count(shape) == 0;
    stride *= shape[axis];
  }
  return true;
}

std::optional<Layout> Layout::reshaped(const Shape& target) const {
  Layout result{target, Ints(target.size()), offset};
  if (element_count(shape) == 0) return result;
  // From the last axis, carve each new axis out of a run of evenly spaced elements.
  std::size_t source = shape.size();
  std::int64_t run = 1;
  std::int64_t stride = 0;
  for (std::size_t axis = target.size(); axis-- > 0;) {
    if (target[axis] == 1) continue;
    while (run % target[axis] != 0) {
      if (shape[--source] == 1) continue;
      if (run == 1) stride = strides[source];
      if (strides[source] != stride * run) return std::nullopt;
      run *= shape[source];
    }
    result.strides[axis] = stride;
    stride *= target[axis];
    run /= target[axis];
  }
  return result;
}

Ints Layout::positions() const {
  if (element_count(shape) == 0) return {};
  Ints result{offset};
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    Ints longer;
    longer.reserve(result.size() * shape[axis]);
    for (const std::int64_t start : result) {
      for (std::int64_t i = 0; i < shape[axis]; ++i) longer.push_back(start + (i * strides[axis]));
    }
    result = std::move(longer);
  }
  return result;
}

Tensor copy_of(const Tensor& storage, const Layout& layout) {
  Tensor result = Tensor::empty({storage.dtype(), layout.shape});
  const std::size_t size = size_of(storage.dtype());
  std::byte* next = result.data();
  for (const std::int64_t at : layout.positions()) next = std::copy_n(storage.data() + (at * size), size, next);
  return result;
}

Ints range(std::int64_t count) { return range(0, count); }

Ints range(std::int64_t begin, std::int64_t end) {
  Ints result(std::max<std::int64_t>(end - begin, 0));
  std::iota(result.begin(), result.end(), begin);
  return result;
}

Ints concatenated(Ints first, const Ints& second, const Ints& third, const Ints& fourth) {
  for (const Ints* more : {&second, &third, &fourth}) first.insert(first.end(), more->begin(), more->end());
  return first;
}

Ints between(const Ints& items, std::int64_t begin, std::int64_t end) {
  return {items.begin() + begin, items.begin() + end};
}

Ints permuted(const Ints& items, const Ints& order) {
  Ints result(order.size());
  for (std::size_t i = 0; i < order.size(); ++i) result[i] = items[order[i]];
  return result;
}

Ints inverse(const Ints& permutation) {
  Ints result(permutation.size());
  for (std::int64_t i = 0; i < std::ssize(permutation); ++i) result[permutation[i]] = i;
  return result;
}

}  // namespace intaglio
