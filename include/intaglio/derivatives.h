#pragma once

#include "intaglio/model.h"

namespace intaglio {

struct GradOptions {
  /// The tensor to differentiate.
  std::string of;
  /// Inputs, initializers or intermediate tensors.
  Names wrt;
  /// The name of a new input that weights the elements of `of`. Without it, they are summed.
  std::string grad_output;
  /// Names for the new outputs, in place of NAME.grad.
  Names names;
};

/// The model with a further output for each gradient.
Model grad(const Model& model, const GradOptions& options);

}  // namespace intaglio
