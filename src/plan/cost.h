// The work of a step, for profiles and for the choice of what to compute again.
#pragma once

#include "plan/plan.h"

namespace intaglio {

/// Of products, and of convolutions as if they were direct.
double flops_of(const Step& step);
/// Of its operands and results.
double bytes_moved_by(const Step& step);
/// An estimate of its time, as the number of bytes that could be moved in it.
double cost_of(const Step& step);

}  // namespace intaglio
