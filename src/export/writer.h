#pragma once

#include "export/emitter.h"

namespace intaglio {

/// Appends the nodes of a lowered graph. Its inputs and its state are read under their own names, and its outputs are
/// given under theirs; declaring any of them is left to the caller.
void write_nodes(const Graph& graph, ExportScope& scope, proto::Graph& target);

}  // namespace intaglio
