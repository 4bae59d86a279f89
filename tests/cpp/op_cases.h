// A formula for each op that has a derivative, for the tests of the transforms.
#pragma once

#include "support.h"

namespace intaglio {

struct Case {
  std::vector<Shape> shapes;
  Formula formula;
  double low = -2;
  double high = 2;

  /// In float64. Each has the given sizes before its own.
  Tensors inputs(const Shape& leading = {}) const;
};

std::vector<Case> cases();

/// A scalar that depends on each result differently, and not linearly, so that second derivatives are not zero.
Value mixed(const Values& results);
/// The gradients of the mixed results.
Formula gradient_of(const Formula& formula);

}  // namespace intaglio
