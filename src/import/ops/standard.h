// Lets the operators of other domains be written in terms of the standard ones.
#pragma once

#include "import/registry.h"

namespace intaglio {

/// The results of the standard domain's operator `name`, as part of `call`, with those of `attributes` that it knows.
Values as_standard(const Call& call, std::string_view name, Values operands, const Attributes& attributes = {},
                   std::int64_t opset = kNewestOpset);

}  // namespace intaglio
