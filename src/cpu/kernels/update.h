// The optimizer updates of ir/updates.h, each in one pass over its tensors.
#pragma once

#include <array>
#include <cstdint>

#include "cpu/target.h"

namespace intaglio::cpu {

/// A run of elements of one weight.
struct UpdateRun {
  const float* gradient;
  /// The weight and its moments, before and after.
  std::array<const float*, 3> in;
  std::array<float*, 3> out;
  const float* numbers;
  std::int64_t size;
  /// From each element to one that is worth fetching meanwhile.
  std::int64_t ahead;
};

struct UpdateKernels {
  void (*sgd)(const UpdateRun&);
  void (*adam)(const UpdateRun&);
};
const UpdateKernels& update_kernels(Target target);

}  // namespace intaglio::cpu
