#pragma once

#include "intaglio/session.h"
#include "patterns/registry.h"
#include "plan/planner.h"

namespace intaglio {

/// What a session asks of all its programs, beside the patterns.
struct CompileOptions {
  SessionOptions session;
  RecomputeHints hints;
};

/// The first half of the road: all requests for derivatives are answered, and composites are still whole.
Graph derive(Graph graph, const PatternSet& patterns, Hits& hits);

/// The road from an imported graph to a checked plan.
Plan run_pipeline(Graph graph, const PatternSet& patterns, const Backend& backend, Hits& hits,
                  const CompileOptions& options = {});

}  // namespace intaglio
