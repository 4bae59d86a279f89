// What training changes in a model's file, apart from the values of its weights.
#pragma once

#include <map>

#include "model/proto.h"

namespace intaglio {

/// For each weight that `untie` made, the initializer that it came from.
using Untied = std::map<std::string, std::string>;

/// Exporters merge equal initializers, so that one vector of zeros may serve as several biases. This gives a weight of
/// its own to each use of a uniform initializer, and to each parameter that the exporter shows to have been merged.
Untied untie(proto::Model& model);

void switch_to_inference(proto::Model& model);

}  // namespace intaglio
