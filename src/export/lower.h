#pragma once

#include <functional>

#include "export/standard.h"
#include "transforms/precision.h"

namespace intaglio {

/// Sets a graph's precision, and answers its requests for derivatives.
using Derive = std::function<Graph(Graph, Precision)>;

/// Leaves only nodes that are one standard operator each, in the bodies of loops too.
Graph lowered_for_export(Graph graph, const Derive& derive, Precision precision, Opset& opset);

}  // namespace intaglio
