#pragma once

#include "plan/passes.h"

namespace intaglio {

/// Which bytes of an arena are taken at which steps. The latest blocks are searched one by one, which is fastest for a
/// small plan. The others lie in a tree over the steps, where neighbours merge, so that a large plan is not quadratic.
class Occupancy {
 public:
  explicit Occupancy(std::size_t steps) : steps_(steps) {}

  /// Takes the lowest place that is free for the whole lifetime, and returns its offset.
  std::size_t take(std::size_t bytes, Lifetime life);

 private:
  struct Span {
    std::size_t begin, end;
  };
  /// In order, and apart from each other.
  using Spans = std::vector<Span>;
  struct Recent {
    Span span;
    Lifetime life;
  };
  struct Period {
    /// Of the blocks that live through all of the period, though not through its parent's; and of those and all below.
    Spans throughout, sometime;
  };

  static void add(Spans& spans, Span span);
  /// Calls `visit(period, is_within)` from the root down to the periods that make up the lifetime.
  template <class Visit>
  void descend(Lifetime life, const Visit& visit, std::size_t index, int begin, int end);
  void archive();

  std::size_t steps_;
  /// By offset.
  std::vector<Recent> recent_;
  std::vector<Period> tree_;
};

}  // namespace intaglio
