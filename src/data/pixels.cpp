#include "data/pixels.h"

#include <array>
#include <cmath>
#include <utility>

namespace intaglio {
namespace {

/// What lies past the end reads as 0, so that a damaged tag ends the search.
std::size_t number_at(std::string_view bytes, std::size_t offset, std::size_t size, bool big_endian = true) {
  std::size_t value = 0;
  for (std::size_t i = 0; i < size && offset + size <= bytes.size(); ++i) {
    value = (value << 8U) | static_cast<std::uint8_t>(bytes[offset + (big_endian ? i : size - 1 - i)]);
  }
  return value;
}

/// EXIF data is a small TIFF file, in a segment of a JPEG or a chunk of a PNG.
std::string_view exif_block(std::string_view file) {
  using namespace std::string_view_literals;
  if (file.starts_with("\x89PNG")) {
    for (std::size_t at = 8; at + 8 <= file.size(); at += 12 + number_at(file, at, 4)) {
      if (file.substr(at + 4, 4) == "eXIf") return file.substr(at + 8, number_at(file, at, 4));
    }
  }
  constexpr std::size_t kStartOfScan = 0xFFDA;
  for (std::size_t at = 2; number_at(file, at, 1) == 0xFF && number_at(file, at, 2) != kStartOfScan;) {
    if (number_at(file, at, 2) == 0xFFE1 && at + 10 <= file.size() && file.substr(at + 4, 6) == "Exif\0\0"sv) {
      return file.substr(at + 10, number_at(file, at + 2, 2));
    }
    at += number_at(file, at + 1, 1) == 0xFF ? 1 : 2 + number_at(file, at + 2, 2);
  }
  return {};
}

/// The pixels of a line that make up one of the result.
struct Taps {
  std::int64_t first;
  std::vector<float> weights;
};

std::vector<Taps> taps_along(double start, double length, std::int64_t available, std::int64_t wanted) {
  const double step = length / static_cast<double>(wanted);
  const double reach = std::max(step, 1.0);
  std::vector<Taps> all(wanted);
  for (std::int64_t i = 0; i < wanted; ++i) {
    const double centre = start + ((static_cast<double>(i) + 0.5) * step);
    Taps& taps = all[i];
    taps.first = std::clamp<std::int64_t>(std::llround(centre - reach), 0, available - 1);
    float sum = 0;
    for (std::int64_t at = taps.first; at < std::min<std::int64_t>(std::llround(centre + reach), available); ++at) {
      sum += taps.weights.emplace_back(std::max(0.0, 1 - (std::abs(static_cast<double>(at) + 0.5 - centre) / reach)));
    }
    for (float& weight : taps.weights) weight /= sum;
  }
  return all;
}

}  // namespace

int exif_orientation(std::string_view file) {
  constexpr std::size_t kOrientationTag = 0x0112;
  constexpr std::size_t kEntrySize = 12;
  const std::string_view tiff = exif_block(file);
  const auto field = [&](std::size_t at, std::size_t size) { return number_at(tiff, at, size, tiff.starts_with('M')); };
  const std::size_t directory = field(4, 4);
  for (std::size_t i = 0; i < field(directory, 2); ++i) {
    const std::size_t entry = directory + 2 + (i * kEntrySize);
    const std::size_t value = field(entry + 8, field(entry + 2, 2) == 4 ? 4 : 2);
    if (field(entry, 2) == kOrientationTag && value >= 1 && value <= 8) return static_cast<int>(value);
  }
  return 1;
}

Picture::Picture(Tensor pixels, int orientation)
    : pixels_(std::move(pixels)),
      height_(pixels_.shape()[0]),
      width_(pixels_.shape()[1]),
      down_(3 * width_),
      across_(3) {
  if (orientation > 4) {
    std::swap(height_, width_);
    std::swap(down_, across_);
  }
  const int turn = (orientation - 1) % 4;
  if (turn == 1 || turn == 2) origin_ += (width_ - 1) * std::exchange(across_, -across_);
  if (turn == 2 || turn == 3) origin_ += (height_ - 1) * std::exchange(down_, -down_);
}

Picture::Box Picture::middle(std::int64_t height, std::int64_t width) const {
  const auto size = [](std::int64_t available, std::int64_t other, std::int64_t own_share, std::int64_t other_share) {
    return std::min(static_cast<double>(available),
                    static_cast<double>(other * own_share) / static_cast<double>(other_share));
  };
  const double box_height = size(height_, width_, height, width);
  const double box_width = size(width_, height_, width, height);
  // It starts on a whole pixel, so that cutting alone does not blur.
  return {std::floor((static_cast<double>(height_) - box_height) / 2),
          std::floor((static_cast<double>(width_) - box_width) / 2), box_height, box_width};
}

Tensor Picture::resized(const Box& box, std::int64_t height, std::int64_t width) const {
  const std::vector<Taps> columns = taps_along(box.left, box.width, width_, width);
  const std::vector<Taps> rows = taps_along(box.top, box.height, height_, height);
  const std::int64_t top = rows.front().first;
  const std::int64_t bottom = rows.back().first + std::ssize(rows.back().weights);
  const std::uint8_t* origin = pixels_.values<std::uint8_t>().data() + origin_;

  std::vector<float> narrowed((bottom - top) * width * 3);
  float* next = narrowed.data();
  for (std::int64_t row = top; row < bottom; ++row) {
    for (const Taps& taps : columns) {
      std::array<float, 3> sum{};
      std::int64_t at = (row * down_) + (taps.first * across_);
      for (const float weight : taps.weights) {
        sum = {sum[0] + (weight * origin[at]), sum[1] + (weight * origin[at + 1]), sum[2] + (weight * origin[at + 2])};
        at += across_;
      }
      next = std::copy(sum.begin(), sum.end(), next);
    }
  }

  Tensor result = Tensor::empty({DType::UInt8, {height, width, 3}});
  std::uint8_t* out = result.values<std::uint8_t>().data();
  std::vector<float> line;
  for (const Taps& taps : rows) {
    line.assign(width * 3, 0.5F);  // so that truncating rounds
    const float* source = narrowed.data() + ((taps.first - top) * width * 3);
    for (const float weight : taps.weights) {
      for (float& sum : line) sum += weight * *source++;
    }
    out = std::transform(line.begin(), line.end(), out, [](float sum) { return static_cast<std::uint8_t>(sum); });
  }
  return result;
}

}  // namespace intaglio
