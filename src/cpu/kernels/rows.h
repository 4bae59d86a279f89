// Composites that go over one row several times, while it is in cache.
#pragma once

#include <array>
#include <cstdint>

#include "cpu/target.h"

namespace intaglio::cpu {

/// One row of each operand and each result, in the op's order. An operand that is all zeros is null.
struct Row {
  std::array<const float*, 5> in{};
  std::array<float*, 3> out{};
  std::int64_t size = 0;

  // Of a softmax. Its operand is first multiplied by `scales`, or if that is null by `scale`.
  const float* scales = nullptr;
  float scale = 1;
  bool zeroes_nan = false;
  // Of a normalisation.
  bool centres = true;
  float epsilon = 0;
  // Of a cross-entropy.
  std::int64_t label = 0;
};

using RowFunction = void (*)(const Row&);

struct RowKernels {
  RowFunction softmax;
  /// A softmax in which the tiniest weights are 0.
  RowFunction attention_weights;
  RowFunction softmax_gradient;
  RowFunction normalize, rms_normalize, norm_gradient;
  RowFunction cross_entropy, cross_entropy_gradient;
  /// The length of a row's start, past which its mask leaves no weight.
  std::int64_t (*visible)(const float* mask, std::int64_t size);
};
const RowKernels& row_kernels(Target target);

}  // namespace intaglio::cpu
