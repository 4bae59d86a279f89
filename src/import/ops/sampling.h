// Reading an image between its pixels.
#pragma once

#include "import/ops/families.h"

namespace intaglio {

/// The pixels that each point reads along one axis of an image, as whole floats, and their weights.
/// Both are [batches, points, taps].
struct Taps {
  Value pixels;
  Value weights;
};

/// For positions of shape [batches, points, 1].
Taps nearest_tap(Value position);
Taps linear_taps(Value position);

/// `position` within [0, size - 1]. Its gradient is zero at the bounds, and NaN becomes 0.
Value clamped(Value position, std::int64_t size);

/// The terms whose sums interpolate an image of [batches, axes..., channels], as [batches, points, taps, channels].
/// Pixels outside the image are zeros.
Value weighted_pixels(Value image, const std::vector<Taps>& axes);

}  // namespace intaglio
