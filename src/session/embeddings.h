#pragma once

#include "collectives/lookups.h"
#include "session/team.h"
#include "session/trace.h"

namespace intaglio {

/// The large trained weights that the model only gathers from, and how the processes exchange their gradients.
class Embeddings {
 public:
  /// By the weight's number among those that are trained.
  using Gradients = std::map<std::int64_t, collectives::SparseGradient>;

  Embeddings(const Team& team, const Blueprint& blueprint, const Names& trained);

  bool contains(std::int64_t weight) const { return std::ranges::binary_search(tables_, weight); }
  /// Those for which the rows of all processes are fewer than the table's. The processes settle that at a cut, since
  /// their batches may differ. `weights` are the trained ones, as `losses` read them.
  Gradients watch(Trace& trace, const Values& losses, const Values& weights) const;

  /// While it is false, a cut takes the other processes' batches to be like this one's.
  bool asks_others = true;

 private:
  Tensors capacities(const Reals& rows) const;

  const Team& team_;
  Ints tables_;
};

}  // namespace intaglio
