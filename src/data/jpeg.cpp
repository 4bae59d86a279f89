#include "data/jpeg.h"

namespace intaglio::jpeg {
namespace {

std::int64_t rounded(std::int64_t fixed, int bits) { return (fixed + (std::int64_t{1} << (bits - 1))) >> bits; }
std::uint8_t clamped(std::int64_t sample) { return std::clamp<std::int64_t>(sample, 0, 255); }

/// Transforms eight numbers that are `step` apart, and drops some bits of the results.
void transform_line(std::int64_t* line, int step, int bits) {
  // 2^13 sqrt(2) cos((2 i + 1) k pi / 16), as the rounded factors of Loeffler's algorithm add up to it.
  static constexpr std::int64_t kBasis[4][8] = {{8192, 11363, 10703, 9633, 8192, 6437, 4433, 2260},
                                                {8192, 9633, 4433, -2259, -8192, -11362, -10704, -6436},
                                                {8192, 6437, -4433, -11362, -8192, 2261, 10704, 9633},
                                                {8192, 2260, -10703, -6436, 8192, 9633, -4433, -11363}};
  std::int64_t even[4] = {};
  std::int64_t odd[4] = {};
  for (int i = 0; i < 4; ++i) {
    for (int k = 0; k < 8; k += 2) {
      even[i] += kBasis[i][k] * line[k * step];
      odd[i] += kBasis[i][k + 1] * line[(k + 1) * step];
    }
  }
  for (int i = 0; i < 4; ++i) {
    line[i * step] = rounded(even[i] + odd[i], bits);
    line[(7 - i) * step] = rounded(even[i] - odd[i], bits);
  }
}

/// Where samples cover two pixels, the nearer one counts 3 to 1, and halves round up and down in turn.
int upsampled(const Plane& plane, std::int64_t y, std::int64_t x) {
  const auto at = [&](std::int64_t row, std::int64_t column) -> int {
    return plane.samples[(row * plane.stride) + column];
  };
  if (plane.across == 1 && plane.down == 1) return at(y, x);
  if (plane.across > 2 || plane.down > 2 || (plane.across == 2 && plane.width <= 2)) {
    return at(y / plane.down, x / plane.across);
  }
  const auto farther = [](std::int64_t pixel, std::int64_t size) {
    return std::clamp<std::int64_t>((pixel / 2) + (pixel % 2 == 0 ? -1 : 1), 0, size - 1);
  };
  const auto blended = [&](std::int64_t column) {
    return (3 * at(y / 2, column)) + at(farther(y, plane.height), column);
  };
  if (plane.across == 1) return (blended(x) + 1 + (y % 2)) / 4;
  if (plane.down == 1) return ((3 * at(y, x / 2)) + at(y, farther(x, plane.width)) + 1 + (x % 2)) / 4;
  return ((3 * blended(x / 2)) + blended(farther(x, plane.width)) + 8 - (x % 2)) / 16;
}

}  // namespace

void inverse_dct(std::uint8_t* samples, int stride, std::int16_t* coefficients) {
  std::int64_t block[64];
  std::copy_n(coefficients, 64, block);
  for (int column = 0; column < 8; ++column) transform_line(block + column, 8, 11);
  for (int row = 0; row < 8; ++row) {
    transform_line(block + (8 * row), 1, 18);
    for (int i = 0; i < 8; ++i) samples[(row * stride) + i] = clamped(block[(8 * row) + i] + 128);
  }
}

Tensor to_rgb(const std::array<Plane, 3>& planes, std::int64_t height, std::int64_t width) {
  Tensor image = Tensor::empty({DType::UInt8, {height, width, 3}});
  auto out = image.values<std::uint8_t>().begin();
  for (std::int64_t y = 0; y < height; ++y) {
    for (std::int64_t x = 0; x < width; ++x) {
      const int luma = upsampled(planes[0], y, x);
      const int blue = upsampled(planes[1], y, x) - 128;
      const int red = upsampled(planes[2], y, x) - 128;
      // JFIF's factors, times 2^16.
      *out++ = clamped(luma + rounded(91881 * red, 16));
      *out++ = clamped(luma + rounded((-22554 * blue) - (46802 * red), 16));
      *out++ = clamped(luma + rounded(116130 * blue, 16));
    }
  }
  return image;
}

}  // namespace intaglio::jpeg
