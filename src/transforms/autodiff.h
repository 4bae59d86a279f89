#pragma once

#include "intaglio/extend/graph.h"

namespace intaglio {

/// Replaces each `gradient` request by the backward pass that answers it. Inner requests go first, so a gradient
/// can be differentiated again.
Graph differentiate(Graph graph);

/// The same values, with no request behind them, for a graph that is still being built. What lies between a request
/// and the values is copied.
Values answered(Values values);

}  // namespace intaglio
