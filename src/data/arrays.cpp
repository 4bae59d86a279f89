#include <bit>

#include "base/text.h"
#include "data/formats.h"
#include "intaglio/data.h"

namespace intaglio {
namespace {

static_assert(std::endian::native == std::endian::little, "ONNX and NumPy data is used where it lies");

template <class Parse>
auto parse_file(const std::filesystem::path& path, const Parse& parse) {
  const Bytes content = read_file(path);
  return located([&] { return escaped(path.string()); }, [&] { return parse(content); });
}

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
  if (elements.view.size() != type.bytes()) {
    fail<FileError>("the file is truncated or damaged: {} takes {} bytes, but {} are there", type, type.bytes(),
                    elements.view.size());
  }
  const std::size_t size = size_of(type.dtype);
  Tensor array = Tensor::borrow(std::move(type), elements.view.data(), elements.owner);
  if (!big_endian || size == 1) return array;
  array = array.clone();
  for (std::size_t at = 0; at < array.bytes(); at += size) std::reverse(array.data() + at, array.data() + at + size);
  return array;
}

Tensor load_array(const std::filesystem::path& path) {
  return parse_file(path, [](const Bytes& stored) {
    const Bytes content = is_gzip(stored.view) ? gunzip(stored.view) : stored;
    if (is_npy(content.view)) return parse_npy(content);
    if (is_idx(content.view)) return parse_idx(content);
    if (is_zip(content.view)) fail<FileError>("it is an archive of named arrays, where one array is needed");
    fail<FileError>("it is neither a NumPy .npy file nor an IDX file");
  });
}

TensorMap load_arrays(const std::filesystem::path& path) {
  return parse_file(path, [](const Bytes& content) {
    if (!is_zip(content.view)) fail<FileError>("it is not a NumPy .npz file");
    TensorMap arrays;
    for (const auto& member : unzip(content)) {
      const std::string& name = member.first;
      arrays[name.ends_with(".npy") ? name.substr(0, name.size() - 4) : name] =
          located([&] { return quote(name); }, [&] { return parse_npy(member.second); });
    }
    return arrays;
  });
}

bool holds_named_arrays(const std::filesystem::path& path) { return is_zip(read_file(path).view); }

void save_array(const std::filesystem::path& path, const Tensor& array) { write_file(path, to_npy(array)); }

void save_arrays(const std::filesystem::path& path, const TensorMap& arrays) {
  std::map<std::string, std::string> members;
  for (const auto& [name, array] : arrays) members[name + ".npy"] = to_npy(array);
  write_file(path, to_zip(members));
}

}  // namespace intaglio
