// What the operators that gather, scatter and select have in common.
#pragma once

#include "import/ops/families.h"
#include "ir/indexing.h"

namespace intaglio {

/// A tensor as rows, and the rows that the tuples along the last axis of `indices` name.
struct TupleIndexing {
  TupleIndexing(Value x, Value indices, std::int64_t batch);

  Value table;
  Value rows;
  Shape picked_shape;
};

/// The indices of the first `count` elements in sorted order. The sort is stable, and NaN is the greatest.
Value ranking(Value x, std::int64_t axis, std::int64_t count, bool descending);

}  // namespace intaglio
