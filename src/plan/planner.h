#pragma once

#include <functional>
#include <optional>
#include <unordered_map>

#include "plan/backend.h"

namespace intaglio {

/// Whether the results of a node of the model must be computed again for the backward pass, or must never be.
using RecomputeHints = std::unordered_map<const Origin*, bool>;

struct PlanOptions {
  bool fuse = true;
  bool in_place = true;
  const RecomputeHints* hints = nullptr;
  std::function<Plan(const Graph&)> plan_body;
};

/// Plans a graph that has been lowered for the back end, and checks the plan.
Plan make_plan(Graph graph, const Backend& backend, const PlanOptions& options);

/// Throws unless the plan is safe. It shares no logic with the planner.
void check_plan(const Plan& plan, const Backend& backend);

}  // namespace intaglio
