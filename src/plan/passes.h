// The planner's passes, in the order in which `make_plan` runs them.
#pragma once

#include "ir/op.h"
#include "plan/planner.h"

namespace intaglio {

/// Whether a node runs as part of a region. A `full` is no work: it is a number in the regions that read it.
inline bool is_fusable(const Node& node) {
  return (node.op->kind == Kind::Elementwise && !node.is(op::Full)) || node.op->kind == Kind::Reduction;
}

/// Where a value's elements are: in the storage of `base`, which is no view.
struct Location {
  Value base;
  Layout layout;
};

/// Gives each reader its own copy of a short, cheap chain from a stored tensor, so that the chain is never stored.
void duplicate_cheap_work(Graph& graph);

/// Adds a copy wherever strides will not do, and wherever a root lacks storage of its own.
void add_copies(Graph& graph, const Backend& backend);

/// The location of each value, by id.
std::vector<Location> locate_values(const Graph& graph);

/// The nodes of each kernel, in an order that respects their dependencies.
std::vector<std::vector<const Node*>> group_nodes(const Graph& graph, const std::vector<Location>& locations,
                                                  bool fuse);

/// Fills in the plan's steps, buffers and updates.
void build_steps(Plan& plan, const std::vector<Location>& locations,
                 const std::vector<std::vector<const Node*>>& groups);

/// Orders the steps for a low peak, and so that updates can go straight to the state.
void order_steps(Plan& plan);

/// An update goes straight to the state if it comes after the commit point and after the old value's last reader.
/// Any other is copied there at the end.
void place_updates(Plan& plan, const Backend& backend);

/// The four passes above, for a graph that has its copies.
Plan ordered_plan(Graph graph, const Backend& backend, const PlanOptions& options);

struct Overwrite {
  double priority;
  int output;
  int input;
};
using Overwrites = std::vector<Overwrite>;
/// The buffers of the arena that the step's outputs could overwrite, if it were their last reader. The
/// highest priority comes first.
Overwrites overwrites_of(const Plan& plan, const Backend& backend, const Step& step);

/// Lets outputs overwrite the inputs that die where they are made.
void overwrite_dying_inputs(Plan& plan, const Backend& backend);

/// With a limit it tries harder.
void pack_arena(Plan& plan, std::optional<std::size_t> limit = std::nullopt);

/// An ordered plan with the repeats that hints force and those that are next to free, if there are any. The graph stays
/// with the original.
std::optional<Plan> with_repeats_of_choice(const Plan& ordered, const Backend& backend, const PlanOptions& options);

/// Finishes an ordered plan, or refuses the limit.
Plan fit_under(const Limit& limit, Plan ordered, const Backend& backend, const PlanOptions& options);

/// The first and the last step that touch a buffer. A buffer that no step writes is there from the start.
struct Lifetime {
  int first = kNone;
  int last = kNone;
};
std::vector<Lifetime> lifetimes(const Plan& plan);

}  // namespace intaglio
