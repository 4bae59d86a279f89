#pragma once

#include <optional>

#include "intaglio/tensor.h"

namespace intaglio {

/// Where the elements of an array lie in flat storage. Strides and offset count elements.
struct Layout {
  Shape shape;
  Ints strides;
  std::int64_t offset = 0;

  static Layout dense(Shape shape);

  /// Whether the elements follow each other in row-major order.
  bool is_dense() const;
  /// The same elements under another shape, if strides can express that.
  std::optional<Layout> reshaped(const Shape& target) const;
  /// The positions of all elements, in row-major order.
  Ints positions() const;

  bool operator==(const Layout&) const = default;
};

/// A dense copy of the elements of `storage` that `layout` picks.
Tensor copy_of(const Tensor& storage, const Layout& layout);

/// 0, 1, ..., count - 1, or the integers from `begin` up to `end`.
Ints range(std::int64_t count);
Ints range(std::int64_t begin, std::int64_t end);
Ints concatenated(Ints first, const Ints& second, const Ints& third = {}, const Ints& fourth = {});
/// The items from `begin` up to `end`.
Ints between(const Ints& items, std::int64_t begin, std::int64_t end);
/// `items[order[0]], items[order[1]], ...`
Ints permuted(const Ints& items, const Ints& order);
Ints inverse(const Ints& permutation);

template <class Items, class Item>
bool contains(const Items& items, const Item& item) {
  return std::find(items.begin(), items.end(), item) != items.end();
}

}  // namespace intaglio
