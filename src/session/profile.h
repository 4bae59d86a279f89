#pragma once

#include "intaglio/profile.h"
#include "plan/plan.h"

namespace intaglio {

/// All but its time.
KernelProfile describe(const Step& step);

}  // namespace intaglio
