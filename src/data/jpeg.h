// JPEG leaves the rounding of its last stages open. ONNX prescribes libjpeg's, and models were trained on its pixels.
#pragma once

#include <array>

#include "intaglio/tensor.h"

namespace intaglio::jpeg {

/// The 8 by 8 samples of a block of coefficients, in rows that are `stride` apart.
void inverse_dct(std::uint8_t* samples, int stride, std::int16_t* coefficients);

/// One component of an image. Each sample covers `across` by `down` pixels.
struct Plane {
  const std::uint8_t* samples;
  std::int64_t stride, width, height, across, down;
};

/// uint8 [height, width, RGB] from the planes Y, Cb and Cr.
Tensor to_rgb(const std::array<Plane, 3>& planes, std::int64_t height, std::int64_t width);

}  // namespace intaglio::jpeg
