// What training changes in a model's file, apart from the values of its weights.
#pragma once

#include "model/proto.h"
#include "train/weights.h"

namespace intaglio {

/// Exporters merge equal initializers, so that one vector of zeros may serve as several biases. This gives each use of
/// a uniform initializer a weight of its own.
Untied untie(proto::Model& model);

void switch_to_inference(proto::Model& model);

}  // namespace intaglio
