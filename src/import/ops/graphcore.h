// PopART's domain, in which every operator is at version 1.
#pragma once

#include "import/ops/families.h"

namespace intaglio {

inline Since graphcore() { return since(1, "ai.graphcore"); }

void add_graphcore_indexing(OperatorRegistry& ops);
void add_graphcore_layers(OperatorRegistry& ops);
void add_graphcore_losses(OperatorRegistry& ops);
void add_graphcore_system(OperatorRegistry& ops);

}  // namespace intaglio
