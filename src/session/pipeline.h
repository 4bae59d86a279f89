#pragma once

#include "patterns/registry.h"
#include "plan/planner.h"
#include "transforms/numerics.h"

namespace intaglio {

/// What a session asks of all its programs, beside the patterns.
struct CompileOptions {
  bool profile = false;
  Numerics numerics;
  RecomputeHints hints;
  /// As in PlanOptions.
  std::function<std::optional<Limit>(const Plan&)> limit_for;
};

/// The first half of the road: all requests for derivatives are answered, and composites are still whole.
Graph derive(Graph graph, const PatternSet& patterns, Hits& hits, const Numerics& numerics = {});

/// The road from an imported graph to a checked plan.
Plan run_pipeline(Graph graph, const PatternSet& patterns, const Backend& backend, Hits& hits,
                  const CompileOptions& options = {});

}  // namespace intaglio
