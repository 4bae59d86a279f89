// Further indexing, beside that of extend/ops.h.
#pragma once

#include "intaglio/extend/ops.h"

namespace intaglio {

/// The op that a scatter combines by: "add", "mul", "max" or "min". Null for "replace".
const Op* scatter_combiner(const Node& scatter);

/// The converse of `take_along`. The checked `indices` have the rank of `updates`, and are broadcast to them.
Value scatter_along(Value x, Value indices, Value updates, std::int64_t axis, const std::string& combine);

/// int64 numbers within [0, most]. Any other is an error, which calls it `what`.
Value checked_range(Value numbers, std::int64_t most, std::string_view what);

}  // namespace intaglio
