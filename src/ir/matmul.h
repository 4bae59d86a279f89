#pragma once

#include <array>
#include <string>
#include <string_view>

#include "base/layout.h"

namespace intaglio {

/// The three terms of a `matmul`: a letter for each axis of the two operands and of the result.
struct Equation {
  std::string a, b, result;

  static Equation parse(std::string_view equation);
  std::string to_text() const { return a + ',' + b + "->" + result; }
};

/// One letter of an equation. A stride is 0 in a term that lacks the letter.
struct ProductAxis {
  std::int64_t size = 1;
  std::array<std::int64_t, 3> strides{};
  std::array<bool, 3> occurs{};
};

/// The result's axes in order, then the summed ones, with their strides in the two operands and the dense result.
std::vector<ProductAxis> product_axes(const Equation& equation, const Layout& a, const Layout& b);

/// `count` different letters, from the `first`-th on.
std::string letters(std::int64_t first, std::int64_t count);

}  // namespace intaglio
