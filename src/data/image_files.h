#pragma once

#include "intaglio/data.h"

namespace intaglio {

struct ImageFiles {
  Names paths;
  /// The subfolder that each lies under, or "".
  Names folders;
};

/// The images under a folder, at any depth and in sorted order; or one file. Hidden files are passed over, and so with
/// a notice are other files, and if they must be `in_subfolders` the images that are not.
ImageFiles find_images(const std::filesystem::path& root, bool in_subfolders, const Notice& notice);

/// By its extension.
bool is_image_name(const std::filesystem::path& path);

}  // namespace intaglio
