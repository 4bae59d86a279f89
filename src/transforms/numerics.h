// What a session's options ask of its arithmetic.
#pragma once

#include "transforms/precision.h"

namespace intaglio {

struct Numerics {
  Precision precision = Precision::Native;
  /// Whether a call fails at the first ONNX node that makes a NaN or an infinity.
  bool check_finite = false;
  /// Exempts the backward pass from that check: automatic loss scaling finds its scale by overflowing.
  bool gradients_may_overflow = false;
};

/// It comes after composites have been recognised, which casts and checks would hide, and before autodiff.
Graph with_numerics(Graph graph, const Numerics& numerics);

}  // namespace intaglio
