// Checkpoints. docs/fit.md has their format.
#pragma once

#include "session/fit_state.h"

namespace intaglio {

void write_checkpoint(Trainer& trainer, const std::filesystem::path& path);
/// A file that is refused changes nothing.
void read_checkpoint(Trainer& trainer, const std::filesystem::path& path);

/// Copies each of `values` into the tensor of `state` that has its name, which must have its type.
void overwrite_state(TensorMap& state, const TensorMap& values);

}  // namespace intaglio
