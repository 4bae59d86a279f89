// The file formats of arrays, on bytes in memory.
#pragma once

#include <map>
#include <string>

#include "data/stored.h"

namespace intaglio {

bool is_npy(std::string_view content);
StoredArray parse_npy(const Bytes& content);
std::string to_npy(const Tensor& array);

bool is_idx(std::string_view content);
StoredArray parse_idx(const Bytes& content);

bool is_gzip(std::string_view content);
Bytes gunzip(std::string_view content);

bool is_zip(std::string_view content);
std::map<std::string, Bytes> unzip(const Bytes& content);
std::string to_zip(const std::map<std::string, std::string>& members);

/// The array that `elements` holds, which must have just its size.
Tensor parse_elements(Type type, const Bytes& elements, bool big_endian);
/// The unsigned little-endian integer of `size` bytes at `offset`.
std::uint64_t little_endian_at(std::string_view content, std::uint64_t offset, std::size_t size);
void append_little_endian(std::string& content, std::uint64_t value, std::size_t size);
/// Like `substr`, but a range that runs past the end is an error.
std::string_view bytes_at(std::string_view content, std::uint64_t offset, std::uint64_t size);

}  // namespace intaglio
