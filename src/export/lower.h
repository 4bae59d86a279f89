#pragma once

#include <functional>

#include "export/standard.h"

namespace intaglio {

/// Answers a graph's requests for derivatives.
using Derive = std::function<Graph(Graph)>;

/// Leaves only nodes that are one standard operator each, in the bodies of loops too.
Graph lowered_for_export(Graph graph, const Derive& derive, Opset& opset);

}  // namespace intaglio
