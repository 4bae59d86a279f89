#pragma once

#include <cstdint>
#include <limits>

namespace intaglio::cpu {

/// What a kernel does to its sums before it stores them.
struct Epilogue {
  /// For each column, or null.
  const float* bias = nullptr;
  /// Laid out as the result is, or null. It may be the result itself.
  const float* addend = nullptr;
  float low = -std::numeric_limits<float>::infinity();
  float high = std::numeric_limits<float>::infinity();

  bool clamps() const { return low != Epilogue().low || high != Epilogue().high; }
  /// For the part of the result that starts at this column and this element.
  Epilogue from(std::int64_t column, std::int64_t element) const {
    return {bias ? bias + column : nullptr, addend ? addend + element : nullptr, low, high};
  }
};

}  // namespace intaglio::cpu
