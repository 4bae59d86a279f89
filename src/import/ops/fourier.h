#pragma once

#include "intaglio/extend/ops.h"

namespace intaglio {

/// A real tensor has no imaginary part.
struct Complex {
  Value real, imaginary;
};

/// For signals [rows, n], the sums of `x[j] * exp(sign * 2 pi i * j * k / n)` for each k. It takes O(n log n) steps.
Complex fourier_transform(const Complex& x, int sign);

}  // namespace intaglio
