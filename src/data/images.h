#pragma once

#include <optional>

#include "intaglio/tensor.h"

namespace intaglio {

inline constexpr std::int64_t kMostPixels = std::int64_t{1} << 27;

/// The pixels of a JPEG, PNG, BMP or PNM file, as uint8 [height, width, RGB]; or nothing, if it is damaged or no image.
/// An image in another well-known format, or with too many pixels, is an error.
std::optional<Tensor> decode_image(std::string_view content);
/// The same checks, as far as the header allows them.
bool has_image_header(std::string_view content);

}  // namespace intaglio
