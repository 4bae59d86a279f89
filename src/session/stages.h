#pragma once

#include <unordered_map>

#include "import/importer.h"

namespace intaglio {

/// Divides a graph at its cuts, while it is being built. Each stage hands the values that are still live on to the
/// later ones as feeds, so no work is done twice, unless a gradient has to cross the cuts: then a stage takes in all
/// that it depends on.
class Stages {
 public:
  struct Stage {
    /// Its outputs are the cut's operands, and then the saved values.
    Graph graph;
    Names saved;
    /// Saved values that no later stage reads.
    Names dropped;
  };

  Stage up_to(const Cut& cut);
  /// The stage that gives the outputs and the updates.
  Graph last(Graph whole);

 private:
  Graph extract(const Values& outputs);
  bool is_trivial(const Values& operands) const;

  /// By the id of a value.
  std::unordered_map<int, std::string> saved_;
  std::size_t nodes_seen_ = 0;
  bool has_gradient_ = false;
};

}  // namespace intaglio
