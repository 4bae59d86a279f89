// Turning, cutting and resizing images of uint8 [height, width, RGB].
#pragma once

#include "intaglio/tensor.h"

namespace intaglio {

/// The EXIF orientation of a JPEG or PNG file, from 1 to 8. It is 1, upright, if the tag is absent or damaged.
int exif_orientation(std::string_view file);

/// An image as it is meant to be seen. Turning it moves no pixels.
class Picture {
 public:
  explicit Picture(Tensor pixels, int orientation = 1);

  /// A part of the picture, in pixels.
  struct Box {
    double top, left, height, width;
  };

  std::int64_t height() const { return height_; }
  std::int64_t width() const { return width_; }
  /// The largest box in the middle that has the proportions of `height` by `width`.
  Box middle(std::int64_t height, std::int64_t width) const;
  /// With a triangle filter that widens as the image shrinks, like Pillow's BILINEAR, so that nothing aliases.
  Tensor resized(const Box& box, std::int64_t height, std::int64_t width) const;

 private:
  Tensor pixels_;
  std::int64_t height_, width_;
  /// In bytes.
  std::int64_t origin_ = 0, down_, across_;
};

}  // namespace intaglio
