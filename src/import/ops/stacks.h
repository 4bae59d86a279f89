#pragma once

#include "import/ops/families.h"

namespace intaglio {

/// The slices of a tensor along an axis, which they lose.
inline Values unstacked(Value x, std::int64_t axis) {
  expect(std::cmp_less_equal(x.shape()[axis], limits::kNodes / 4), "a sequence of {} tensors is past the limit of {}",
         x.shape()[axis], limits::kNodes / 4);
  Values slices;
  for (std::int64_t i = 0; i < x.shape()[axis]; ++i) slices.push_back(without_axis(slice_axis(x, axis, i, 1), axis));
  return slices;
}

inline Value stacked(Values slices, std::int64_t axis) {
  for (Value& slice : slices) slice = with_axis(slice, std::min(axis, slice.rank()));
  return concat(std::move(slices), axis);
}

}  // namespace intaglio
