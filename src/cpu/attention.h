#pragma once

#include "cpu/kernel.h"

namespace intaglio::cpu {

/// Both are for attention and for its gradient.
bool suits_attention_kernel(const Node& node);
Kernel compile_attention(const Step& step, const Machine& machine);

}  // namespace intaglio::cpu
