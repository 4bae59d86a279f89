// The reference evaluator: slow and plain. It defines what graphs mean, and folds constants.
#pragma once

#include "ir/op.h"

namespace intaglio {

Tensors evaluate(const Node& node, const Tensors& inputs);

/// The values of the graph's outputs, then those of its updates. `bindings` has its inputs and its state.
Tensors evaluate(const Graph& graph, const TensorMap& bindings);

}  // namespace intaglio
