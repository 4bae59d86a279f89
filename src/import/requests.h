#pragma once

#include <utility>

#include "model/proto.h"

namespace intaglio {

/// Where the tensors that a node differentiates by start and end, among its inputs. It is empty for other nodes.
std::pair<std::size_t, std::size_t> variables_of(const proto::Node& node);

}  // namespace intaglio
