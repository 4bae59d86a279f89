#pragma once

#include "intaglio/extend/graph.h"

namespace intaglio {

/// Replaces each `gradient` request by the backward pass that answers it. Inner requests go first, so a gradient
/// can be differentiated again.
Graph differentiate(Graph graph);

}  // namespace intaglio
