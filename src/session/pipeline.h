#pragma once

#include "patterns/registry.h"
#include "plan/backend.h"

namespace intaglio {

/// The road from an imported graph to a checked plan.
Plan run_pipeline(Graph graph, const PatternSet& patterns, const Backend& backend, Hits& hits);

}  // namespace intaglio
