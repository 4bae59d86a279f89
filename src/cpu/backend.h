#pragma once

#include "cpu/target.h"
#include "plan/backend.h"

namespace intaglio::cpu {

/// The back end owns its threads.
std::unique_ptr<Backend> make_backend(int threads, Target target = default_target(), bool winograd = true);

}  // namespace intaglio::cpu
