#pragma once

#include "import/blueprint.h"
#include "plan/planner.h"

namespace intaglio {

/// Finds the nodes that the option `recompute` names. A glob that matches none is an error.
RecomputeHints recompute_hints(const Model& model, const Blueprint& blueprint,
                               const std::map<std::string, bool>& globs);

}  // namespace intaglio
