#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "cpu/target.h"

namespace intaglio::cpu {

/// Along one axis: a pixel of the tensor that is read, and the tap that joins it to the pixel being written.
/// Both are scaled so that the links of a row and a column add up.
struct PoolLink {
  std::int64_t offset;
  std::int32_t tap;
};

/// One row of the tensor that is written, which is channels-last.
struct PoolRow {
  const float* from;
  float* to;
  /// Beside `to` when pooling, and beside `from` for the gradient.
  std::uint8_t* taps;
  std::int64_t channels;
  std::span<const PoolLink> row_links;
  /// For each pixel of the row.
  std::span<const std::vector<PoolLink>> column_links;
  /// The tap that a window which lies wholly in the padding reports.
  std::int32_t last_tap;
};

struct PoolingKernels {
  void (*pool)(const PoolRow&);
  void (*gradient)(const PoolRow&);
};
const PoolingKernels& pooling_kernels(Target target);

}  // namespace intaglio::cpu
