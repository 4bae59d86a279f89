// An embedding's gradient is zero but for the rows that were looked up, so processes exchange only those.
#pragma once

#include <optional>

#include "collectives/chain.h"

namespace intaglio::collectives {

/// The gathers by which a loss reads rows of a table.
using Lookups = std::vector<Node*>;

/// For each table, or nothing if `losses` also read it in another way.
std::vector<std::optional<Lookups>> find_lookups(const Values& losses, const Values& tables);
std::int64_t rows_read(const Lookups& lookups);

/// The gradient of a table, as rows that are added to zeros.
struct SparseGradient {
  Value table;
  /// Shaped [1, rows] and [1, rows, width].
  Values indices, rows;
  /// How many rows each process sends. One that has fewer adds rows of zeros.
  std::int64_t capacity = 0;

  /// Puts the results of the lookups behind barriers, and into `rows`. The caller replaces them by their gradients.
  void watch(const Lookups& lookups);
  /// Once its rows are gathered: its elements from `begin` up to `end`, flat.
  Value elements(std::int64_t begin, std::int64_t end) const;
};

/// Gives each gradient the rows of all `count` processes, in their order.
void gather_rows(Chain& chain, int count, const std::vector<SparseGradient*>& gradients);

}  // namespace intaglio::collectives
