#include "data/safetensors.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <set>

#include "base/text.h"
#include "data/formats.h"

namespace intaglio {
namespace {

using HeaderJson = nlohmann::json;

constexpr std::size_t kLengthBytes = 8;
/// The format's own limit.
constexpr std::uint64_t kLongestHeader = 100'000'000;
constexpr std::string_view kMetadataKey = "__metadata__";
/// Types of fewer than 8 bits are written as U8, one element to a byte, and named in the metadata under this prefix.
constexpr std::string_view kRealTypePrefix = "intaglio.dtype.";

struct StoredType {
  std::string_view name;
  DType dtype;
};
constexpr std::array<StoredType, 18> kStoredTypes{{{"BOOL", DType::Bool},
                                                   {"U8", DType::UInt8},
                                                   {"I8", DType::Int8},
                                                   {"U16", DType::UInt16},
                                                   {"I16", DType::Int16},
                                                   {"U32", DType::UInt32},
                                                   {"I32", DType::Int32},
                                                   {"U64", DType::UInt64},
                                                   {"I64", DType::Int64},
                                                   {"F16", DType::Float16},
                                                   {"BF16", DType::BFloat16},
                                                   {"F32", DType::Float32},
                                                   {"F64", DType::Float64},
                                                   {"F8_E4M3", DType::Float8E4M3FN},
                                                   {"F8_E4M3FNUZ", DType::Float8E4M3FNUZ},
                                                   {"F8_E5M2", DType::Float8E5M2},
                                                   {"F8_E5M2FNUZ", DType::Float8E5M2FNUZ},
                                                   {"F8_E8M0", DType::Float8E8M0}}};

HeaderJson parse_json_header(std::string_view header) {
  std::set<std::string> names;
  const auto check = [&](int depth, HeaderJson::parse_event_t event, const HeaderJson& parsed) {
    if (depth > 3) fail<FileError>("its header is nested too deeply");
    if (depth == 1 && event == HeaderJson::parse_event_t::key && !names.insert(parsed.get<std::string>()).second) {
      fail<FileError>("it holds {} twice", quote(parsed.get<std::string>()));
    }
    // With a callback, the parser searches the parent at the end of each object. So this pass keeps nothing.
    return depth != 1 || event != HeaderJson::parse_event_t::key;
  };
  if (HeaderJson::parse(header, check, false).is_discarded()) fail<FileError>("its header is damaged: it is not JSON");
  return HeaderJson::parse(header);
}

Ints sizes_in_entry(const HeaderJson& entry, const char* field) {
  const auto is_size = [](const HeaderJson& item) {
    return item.is_number_unsigned() && item.get<std::int64_t>() >= 0;
  };
  if (!entry.contains(field) || !entry[field].is_array() ||
      !std::all_of(entry[field].begin(), entry[field].end(), is_size)) {
    fail<FileError>("its {} is not a list of sizes", field);
  }
  return entry[field].get<Ints>();
}

Tensor unpack_float4(Shape shape, std::string_view packed) {
  if (element_count(shape) != 2 * std::ssize(packed)) {
    fail<FileError>("F4 of shape {} does not take {} bytes", shape, packed.size());
  }
  Tensor tensor = Tensor::empty({DType::Float4E2M1, std::move(shape)});
  for (std::int64_t i = 0; i < tensor.size(); ++i) {
    tensor.data()[i] = (static_cast<std::byte>(packed[i / 2]) >> (4 * (i % 2))) & std::byte{0xF};
  }
  return tensor;
}

Tensor tensor_of_entry(const HeaderJson& entry, const Bytes& elements, const std::string* real_type) {
  if (!entry.contains("dtype") || !entry["dtype"].is_string()) fail<FileError>("it has no element type");
  const auto name = entry["dtype"].get<std::string>();
  Shape shape = sizes_in_entry(entry, "shape");
  if (name == "F4") return unpack_float4(std::move(shape), elements.view);
  const auto* stored = std::ranges::find(kStoredTypes, name, &StoredType::name);
  if (stored == kStoredTypes.end()) fail<FileError>("the element type {} is not supported", quote(name));
  const DType dtype = real_type ? dtype_named(*real_type) : stored->dtype;
  if (real_type && (stored->dtype != DType::UInt8 || size_of(dtype) != 1)) {
    fail<FileError>("{} cannot be stored as {}", dtype, name);
  }
  return parse_elements({dtype, std::move(shape)}, elements, false);
}

}  // namespace

bool is_safetensors(std::string_view bytes) {
  return bytes.size() > kLengthBytes && bytes[kLengthBytes] == '{' &&
         little_endian_at(bytes, 0, kLengthBytes) <= kLongestHeader;
}

Safetensors read_safetensors(const Bytes& file) {
  if (!is_safetensors(file.view)) fail<FileError>("it is not a safetensors file");
  const std::string_view header_text = bytes_at(file.view, kLengthBytes, little_endian_at(file.view, 0, kLengthBytes));
  const std::string_view data = file.view.substr(kLengthBytes + header_text.size());
  HeaderJson header = parse_json_header(header_text);

  Safetensors content;
  const HeaderJson metadata = std::move(header[std::string(kMetadataKey)]);
  header.erase(std::string(kMetadataKey));
  for (const auto& [key, value] : metadata.items()) {
    if (!metadata.is_object() || !value.is_string()) fail<FileError>("its metadata must map names to strings");
    content.metadata[key] = value.get<std::string>();
  }

  std::vector<Ints> ranges;
  for (const auto& [name, entry] : header.items()) {
    try {
      const Ints& offsets = ranges.emplace_back(sizes_in_entry(entry, "data_offsets"));
      if (offsets.size() != 2 || offsets[0] > offsets[1]) fail<FileError>("its data_offsets are not a range");
      const auto real_type = content.metadata.extract(std::string(kRealTypePrefix) + name);
      content.tensors[name] = tensor_of_entry(entry, file.part(bytes_at(data, offsets[0], offsets[1] - offsets[0])),
                                              real_type ? &real_type.mapped() : nullptr);
    } catch (const Error& error) {
      fail<FileError>("the tensor {}: {}", quote(name), error.what());
    }
  }
  std::ranges::sort(ranges);
  ranges.push_back({std::ssize(data), std::ssize(data)});
  for (std::int64_t end = 0; const Ints& offsets : ranges) {
    if (offsets[0] != end) fail<FileError>("it is damaged: its tensors overlap or leave a gap at byte {}", end);
    end = offsets[1];
  }
  return content;
}

void write_safetensors(const std::filesystem::path& path, const Safetensors& content) {
  // The widest elements come first, so that all are aligned: the format allows no gaps.
  std::vector<const TensorMap::value_type*> order;
  for (const auto& named : content.tensors) order.push_back(&named);
  std::ranges::sort(order, [](const auto* a, const auto* b) {
    return std::pair(size_of(b->second.dtype()), std::string_view(a->first)) <
           std::pair(size_of(a->second.dtype()), std::string_view(b->first));
  });

  HeaderJson header = HeaderJson::object();
  HeaderJson metadata = HeaderJson::object();
  for (const auto& [key, value] : content.metadata) metadata[key] = value;
  for (std::size_t offset = 0; const auto* named : order) {
    const auto& [name, tensor] = *named;
    const auto* stored = std::ranges::find(kStoredTypes, tensor.dtype(), &StoredType::dtype);
    const bool has_name = stored != kStoredTypes.end();
    if (name == kMetadataKey) fail<InputError>("safetensors reserves the name {}", quote(name));
    if (tensor.dtype() == DType::String || !is_supported(tensor.dtype())) {
      fail<InputError>("safetensors cannot hold {}, which is of type {}", quote(name), tensor.dtype());
    }
    if (!has_name) metadata[std::string(kRealTypePrefix) + name] = std::string(name_of(tensor.dtype()));
    header[name] = {{"dtype", std::string(has_name ? stored->name : "U8")},
                    {"shape", tensor.shape()},
                    {"data_offsets", {offset, offset + tensor.bytes()}}};
    offset += tensor.bytes();
  }
  if (!metadata.empty()) header[std::string(kMetadataKey)] = std::move(metadata);

  std::string header_text;
  try {
    header_text = header.dump();
  } catch (const HeaderJson::exception&) {
    fail<InputError>("safetensors cannot hold a name that is not valid UTF-8");
  }
  header_text.append(-header_text.size() % kLengthBytes, ' ');
  if (header_text.size() > kLongestHeader) fail<InputError>("the header is past the format's limit of 100 MB");
  std::string start;
  append_little_endian(start, header_text.size(), kLengthBytes);

  AtomicFile file(path);
  file.write(start + header_text);
  for (const auto* named : order) file.write(Bytes::of(named->second).view);
  file.commit();
}

}  // namespace intaglio
