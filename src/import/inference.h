#pragma once

#include "import/blueprint.h"
#include "model/proto.h"

namespace intaglio {

/// Gives a type and a shape to each output that lacks them, as far as they can be told without running the model.
void declare_outputs(proto::Model& model);

/// What the model declares about tensors, or else their inferred types and ranks. Inferred sizes stay open, since they
/// are guesses.
std::vector<ValueInfo> described(const Model& model, const Names& names);

}  // namespace intaglio
