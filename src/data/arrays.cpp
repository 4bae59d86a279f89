#include <bit>

#include "base/text.h"
#include "data/formats.h"
#include "data/safetensors.h"
#include "intaglio/data.h"

namespace intaglio {
namespace {

static_assert(std::endian::native == std::endian::little, "ONNX and NumPy data is used where it lies");

template <class Parse>
auto parse_file(const std::filesystem::path& path, const Parse& parse) {
  const Bytes content = read_file(path);
  return located([&] { return escaped(path.string()); }, [&] { return parse(content); });
}

bool is_archive(std::string_view content) { return is_zip(content) || is_safetensors(content); }

}  // namespace

std::string_view bytes_at(std::string_view content, std::uint64_t offset, std::uint64_t size) {
  if (offset > content.size() || size > content.size() - offset) fail<FileError>("the file is truncated");
  return content.substr(offset, size);
}

std::uint64_t little_endian_at(std::string_view content, std::uint64_t offset, std::size_t size) {
  std::uint64_t value = 0;
  std::ranges::copy(bytes_at(content, offset, size), reinterpret_cast<char*>(&value));
  return value;
}

void append_little_endian(std::string& content, std::uint64_t value, std::size_t size) {
  content.append(reinterpret_cast<const char*>(&value), size);
}

Tensor parse_elements(Type type, const Bytes& elements, bool big_endian) {
  return StoredArray(std::move(type), elements, big_endian).whole();
}

StoredArray open_array(const std::filesystem::path& path) {
  return parse_file(path, [](const Bytes& stored) {
    const Bytes content = is_gzip(stored.view) ? gunzip(stored.view) : stored;
    if (is_npy(content.view)) return parse_npy(content);
    if (is_archive(content.view)) fail<FileError>("it is an archive of named arrays, where one array is needed");
    if (is_idx(content.view)) return parse_idx(content);
    fail<FileError>("it is neither a NumPy .npy file nor an IDX file");
  });
}

StoredArrays open_arrays(const std::filesystem::path& path) {
  return parse_file(path, [](const Bytes& content) {
    if (!is_archive(content.view)) fail<FileError>("it is neither a NumPy .npz file nor a safetensors file");
    StoredArrays arrays;
    if (is_safetensors(content.view)) {
      for (const auto& [name, array] : read_safetensors(content).tensors) arrays.emplace(name, array);
      return arrays;
    }
    for (const auto& member : unzip(content)) {
      const std::string& name = member.first;
      arrays.emplace(name.ends_with(".npy") ? name.substr(0, name.size() - 4) : name,
                     located([&] { return quote(name); }, [&] { return parse_npy(member.second); }));
    }
    return arrays;
  });
}

Tensor load_array(const std::filesystem::path& path) { return open_array(path).whole(); }

TensorMap load_arrays(const std::filesystem::path& path) { return whole_arrays(open_arrays(path)); }

bool holds_named_arrays(const std::filesystem::path& path) { return is_archive(read_file(path).view); }

void save_array(const std::filesystem::path& path, const Tensor& array) { write_file(path, to_npy(array)); }

void save_arrays(const std::filesystem::path& path, const TensorMap& arrays) {
  if (path.extension() == ".safetensors") return write_safetensors(path, {arrays});
  std::map<std::string, std::string> members;
  for (const auto& [name, array] : arrays) members[name + ".npy"] = to_npy(array);
  write_file(path, to_zip(members));
}

}  // namespace intaglio
