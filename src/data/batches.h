#pragma once

#include <span>

#include "intaglio/tensor.h"

namespace intaglio {

/// The length of the first axis, on which all the arrays must agree.
std::int64_t example_count(const TensorMap& data);

/// 0 to count - 1, in an order that depends only on `key`.
Ints shuffled(std::int64_t count, std::uint64_t key);

/// A copy of the given rows.
Tensor take_rows(const Tensor& array, std::span<const std::int64_t> rows);

}  // namespace intaglio
