// Whether what is fed suits the model.
#pragma once

#include "intaglio/model.h"

namespace intaglio {

/// With `any_batch`, the first size may differ from the declared one.
void check_feed(const ValueInfo& declared, DType dtype, const Tensor& feed, bool any_batch);

/// A sentence that sets the fed shape beside the declared one.
std::string fed_as(const ValueInfo& input, const Tensor& feed);

}  // namespace intaglio
