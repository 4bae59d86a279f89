#pragma once

#include <span>

#include "intaglio/fit.h"

namespace intaglio {

using SharedDataset = std::shared_ptr<const Dataset>;

/// The length of the first axis, on which all the arrays must agree.
std::int64_t example_count(const TensorMap& data);

/// 0 to count - 1, in an order that depends only on `key`.
Ints shuffled(std::int64_t count, std::uint64_t key);

/// The given rows of an array, or items of a Sequence. Rows that follow each other are not copied.
Tensor take_rows(const Tensor& array, std::span<const std::int64_t> rows);

SharedDataset dataset_of(TensorMap arrays);
SharedDataset subset_of(SharedDataset whole, Ints indices);

/// The least shape that holds each of the examples.
Shape enclosing_shape(std::span<const Tensor> examples);
/// Stacks examples of the scalar `filler`'s type, each at the start of a block of `shape`.
Tensor padded_stack(std::span<const Tensor> examples, const Shape& shape, const Tensor& filler);

}  // namespace intaglio
