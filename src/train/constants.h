// Initializers that are plainly no weights, told by their values and by the nodes around them.
#pragma once

#include <map>

#include "train/wiring.h"

namespace intaglio {

/// By name, with the reason.
using Constants = std::map<std::string, std::string_view>;

Constants recognise_constants(const Wiring& wiring);

}  // namespace intaglio
