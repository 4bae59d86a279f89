#pragma once

#include "import/blueprint.h"

namespace intaglio {

/// Whether a Reshape has this batch size written in and infers a later size, as `x.view(len(x), -1)` is exported.
/// It would not refuse another batch, but cut its examples apart.
bool reshapes_to_batch_of(const Blueprint& blueprint, std::int64_t size);

}  // namespace intaglio
