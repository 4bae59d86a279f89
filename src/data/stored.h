// Arrays as they lie in their files. Rows can be taken from one of any size, whatever its byte order and alignment.
#pragma once

#include "base/file.h"
#include "intaglio/fit.h"

namespace intaglio {

struct StoredArray {
  /// There must be just as many `elements` as the type takes.
  StoredArray(Type stored_type, Bytes stored_elements, bool is_big_endian = false, bool is_column_major = false);
  explicit StoredArray(const Tensor& array) : StoredArray(array.type(), Bytes::of(array)) {}

  /// It lies in the file too, if the file has it as a Tensor does.
  Tensor whole() const;
  Tensor rows(std::span<const std::int64_t> indices) const;

  Type type;
  Bytes elements;
  bool big_endian;
  bool column_major;
};

using StoredArrays = std::map<std::string, StoredArray>;

StoredArray open_array(const std::filesystem::path& path);
StoredArrays open_arrays(const std::filesystem::path& path);

TensorMap whole_arrays(const StoredArrays& arrays);
/// The rows of the arrays, with the examples `beside` them if there are any. Only a batch is ever copied.
std::shared_ptr<const Dataset> dataset_of(StoredArrays arrays, std::shared_ptr<const Dataset> beside = nullptr);

}  // namespace intaglio
