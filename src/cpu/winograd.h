// What the directions of a Winograd convolution share.
#pragma once

#include "base/memory.h"
#include "cpu/convolution.h"
#include "cpu/kernels/winograd.h"

namespace intaglio::cpu {

/// With a cache line to spare, so that the 36 planes do not meet in the same cache sets.
inline std::int64_t plane(std::int64_t floats) { return round_up(floats, 32) + 16; }

inline Ints multiples(std::int64_t count, std::int64_t step) { return Layout{{count}, {step}}.positions(); }

/// The tiles that cover a result, and where they lie in a tensor.
class Tiles {
 public:
  explicit Tiles(const Shape& result)
      : rows_(ceil_div(result[1], kTileOutputs)),
        columns_(ceil_div(result[2], kTileOutputs)),
        count_(result[0] * rows_ * columns_) {}

  std::int64_t count() const { return count_; }

  TileView view(std::int64_t tile, const Shape& shape, std::int64_t size, const Ints& before) const {
    const std::int64_t top = (tile / columns_ % rows_ * kTileOutputs) - before[0];
    const std::int64_t left = (tile % columns_ * kTileOutputs) - before[1];
    const std::int64_t row_stride = shape[2] * shape[3];
    const auto within = [&](std::int64_t index) { return std::clamp<std::int64_t>(index, 0, size); };
    return {(((tile / columns_ / rows_ * shape[1]) + top) * row_stride) + (left * shape[3]),
            row_stride,
            shape[3],
            within(-top),
            within(shape[1] - top),
            within(-left),
            within(shape[2] - left)};
  }
  TileView result_view(std::int64_t tile, const Shape& shape) const {
    return view(tile, shape, kTileOutputs, no_padding_);
  }

 private:
  std::int64_t rows_, columns_, count_;
  Ints no_padding_{0, 0};
};

Kernel compile_winograd_filter_gradient(const Step& step, const Machine& machine);

}  // namespace intaglio::cpu
