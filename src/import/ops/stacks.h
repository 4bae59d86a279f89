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

/// The tensor that `unstacked` took apart along its first axis into just these slices, if there is one.
inline Value whole_of(const Values& slices) {
  Value whole;
  for (std::int64_t i = 0; i < std::ssize(slices); ++i) {
    const Value slice = slices[i].is(op::Reshape) ? slices[i].node()[0] : Value();
    if (!slice || !slice.is(op::Slice) || slice.rank() == 0) return {};
    if (i == 0) whole = slice.node()[0];
    const bool is_next = slice.node()[0].same(whole) &&
                         whole.shape() == concatenated({std::ssize(slices)}, slices[i].shape()) &&
                         slice.shape()[0] == 1 && slice.node().attributes.ints("starts")[0] == i &&
                         slice.node().attributes.ints("steps") == Ints(slice.rank(), 1);
    if (!is_next) return {};
  }
  return whole;
}

inline Value stacked(Values slices, std::int64_t axis) {
  if (const Value whole = whole_of(slices)) return move_axis(whole, 0, axis);
  for (Value& slice : slices) slice = with_axis(slice, std::min(axis, slice.rank()));
  return concat(std::move(slices), axis);
}

}  // namespace intaglio
