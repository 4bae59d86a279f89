// Sees through the many ways to write one product, for patterns that recognise formulas.
#pragma once

#include "intaglio/extend/patterns.h"

namespace intaglio {

/// `value * factor`.
struct Scaled {
  Value value;
  double factor = 1;
};

/// Takes off the multiplications and divisions by numbers whose results nothing else reads.
Scaled unscaled(const Site& at, Value value);

/// Whether a number that a file holds, perhaps with few digits, stands for `exact`.
bool is_about(double number, double exact);

}  // namespace intaglio
