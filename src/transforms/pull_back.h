// Reverse mode, for the files of autodiff.
#pragma once

#include "intaglio/extend/graph.h"

namespace intaglio {

/// The gradients of `wrt`, over the nodes from `first_node` on. One that is known to be zero stays unset.
Values pull_back(const Values& results, const Values& seeds, const Values& wrt, int first_node);

/// The gradients of a loop's `wanted` operands, from those of its results.
Values pull_back_loop(const Node& node, const Values& gradients, const std::vector<bool>& wanted);

}  // namespace intaglio
