#pragma once

#include <cstddef>
#include <memory>

namespace intaglio {

/// A cache line, and the widest vector.
inline constexpr std::size_t kAlignment = 64;

template <class Integer>
constexpr Integer ceil_div(Integer value, std::type_identity_t<Integer> divisor) {
  return (value + divisor - 1) / divisor;
}

template <class Integer>
constexpr Integer round_up(Integer value, std::type_identity_t<Integer> multiple) {
  return ceil_div(value, multiple) * multiple;
}

/// Aligned, uninitialised memory. A failure is an Error that says how much was needed.
std::shared_ptr<std::byte> allocate(std::size_t bytes);
std::shared_ptr<std::byte> allocate_zeros(std::size_t bytes);

}  // namespace intaglio
