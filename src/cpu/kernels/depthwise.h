#pragma once

#include <array>
#include <span>

#include "cpu/kernels/epilogue.h"
#include "cpu/target.h"

namespace intaglio::cpu {

struct DepthwiseTap {
  /// To the pixel that it reads, and to its weights.
  std::int64_t source = 0, weights = 0;
};

/// Evenly spaced pixels of one row, all of which have the same taps. So borders need no padded copy.
struct DepthwiseRun {
  const float* source;
  std::int64_t source_step;
  std::int64_t result_step;
  std::int64_t pixels;
  std::int64_t channels;
  std::span<const DepthwiseTap> taps;
  /// From the source to the memory that the next row will be the first to read.
  std::array<std::int64_t, 2> ahead;
};

/// Each tap's weights are readable up to a whole number of vectors.
struct DepthwiseKernels {
  void (*convolve)(const DepthwiseRun& run, const float* weights, float* result, const Epilogue& epilogue);
  /// Adds to the weights' gradients.
  void (*weigh)(const DepthwiseRun& run, const float* result_gradient, float* weights);
};
const DepthwiseKernels& depthwise_kernels(Target target);

}  // namespace intaglio::cpu
