#pragma once

#include <filesystem>

#include "intaglio/tensor.h"

namespace intaglio {

/// Reads a NumPy `.npy` or an IDX file, plain or gzipped. The format is told from the content.
Tensor load_array(const std::filesystem::path& path);
/// Reads the named arrays of a NumPy `.npz` file.
TensorMap load_arrays(const std::filesystem::path& path);
/// Whether the file is an archive of named arrays, as opposed to one array.
bool holds_named_arrays(const std::filesystem::path& path);

/// These write `.npy` and `.npz`. A failure leaves an existing file as it was.
void save_array(const std::filesystem::path& path, const Tensor& array);
void save_arrays(const std::filesystem::path& path, const TensorMap& arrays);

}  // namespace intaglio
