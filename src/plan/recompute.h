// Trades time for memory by running steps again. A repeated step is the same kernel on the same numbers, so the results
// keep every bit.
#pragma once

#include <optional>

#include "plan/planner.h"

namespace intaglio {

/// What the choice of repeats needs to know of a plan whose steps are in order, and whose updates are placed.
struct Dataflow {
  Dataflow(const Plan& plan, const Backend& backend, const PlanOptions& options);

  struct Task {
    /// Buffers of the arena, each once.
    std::vector<int> inputs, outputs;
    /// Pairs of an output and an input that it may overwrite.
    std::vector<std::pair<int, int>> overwrites;
    double cost = 0;
    /// The last step before which it can be repeated. After that, a weight that it reads has changed.
    int expiry = 0;
    bool is_forced = false;
    /// Whether it does no more than pass over its operands.
    bool is_light = false;
  };
  struct Item {
    std::size_t bytes = 0;
    int maker = kNone;
    std::vector<int> readers;
    /// So much smaller than the others, as statistics are, that it is kept for whichever repeats need it.
    bool is_slight = false;
  };

  /// By step.
  std::vector<Task> tasks;
  /// By buffer.
  std::vector<Item> items;
  double cost = 0;
  /// What the largest step needs by itself.
  std::size_t least_bytes = 0;
  /// The last step of the forward pass.
  int turn = 0;
};

struct Itinerary {
  /// Numbers of steps. Some occur more than once.
  std::vector<int> steps;
  /// It is over the budget if nothing more could be dropped.
  std::size_t peak = 0;
  double cost = 0;
};

/// Fails if the budget would take too many repeats.
std::optional<Itinerary> itinerary_within(const Dataflow& flow, std::size_t budget);
/// The same, but for a plan that is not very large it tries several ways.
std::optional<Itinerary> cheapest_within(const Dataflow& flow, std::size_t budget);

/// A quick test of whether `with_thrift` could find anything.
bool is_worth_thrift(const Plan& plan);
/// Adds repeats that are next to free to an itinerary with no budget, if they lower its peak by much.
Itinerary with_thrift(Dataflow flow, Itinerary plain);

/// The plan's steps in the itinerary's order, with new buffers for the repeats. The graph stays with the original.
Plan with_repeats(const Plan& plan, const Itinerary& itinerary);

}  // namespace intaglio
