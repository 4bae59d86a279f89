// The register-tile kernel behind every product and convolution. It finds the elements of A through two tables of
// offsets, one for rows and one for depth, so A is never packed, whatever its strides: a transposed matrix and the
// patches of an image are just other tables.
#pragma once

#include <cstdint>
#include <span>

#include "cpu/target.h"

namespace intaglio::cpu {

using Offsets = std::span<const std::int64_t>;

/// c[c_rows[i] + j] += sum over k of a[a_rows[i] + a_depth[k]] * b[k * b_stride + j], for each j below `columns`.
struct ProductBlock {
  const float* a;
  Offsets a_rows;
  Offsets a_depth;
  /// Readable up to a whole number of vectors in each row.
  const float* b;
  std::int64_t b_stride;
  float* c;
  const std::int64_t* c_rows;
  /// At most a panel's width.
  std::int64_t columns;
  /// Whether `c` holds earlier terms. If not, it is overwritten.
  bool accumulates;
};

struct ProductKernels {
  std::int64_t lanes;
  std::int64_t panel_width;
  void (*multiply)(const ProductBlock&);
  /// The same, but A also has the index j, at a stride of 1, as in a depthwise convolution.
  void (*multiply_channelwise)(const ProductBlock&);
  /// panel[k * stride + j] = b[depth[k] + columns[j]], with zeros from the last column up to `stride`.
  void (*pack)(const float* b, Offsets depth, Offsets columns, float* panel, std::int64_t stride);
  /// sums[i] += parts[p * stride + i], for each part in turn.
  void (*add_parts)(const float* parts, std::int64_t count, std::int64_t stride, float* sums, std::int64_t size);
};
const ProductKernels& product_kernels(Target target);

}  // namespace intaglio::cpu
