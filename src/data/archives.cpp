// gzip, and as much of zip as .npz files use: stored and deflated members, with 64-bit sizes.
#define ZLIB_CONST
#include <zlib.h>

#include <array>

#include "base/text.h"
#include "data/formats.h"

namespace intaglio {
namespace {

constexpr std::string_view kMemberMagic = "PK\3\4";
constexpr std::string_view kEntryMagic = "PK\1\2";
constexpr std::string_view kEndMagic = "PK\5\6";
constexpr std::string_view kEnd64Magic = "PK\6\6";
constexpr std::string_view kLocator64Magic = "PK\6\7";
constexpr std::uint64_t kEndSize = 22;
constexpr std::uint64_t kSeeZip64 = 0xFFFFFFFF;
constexpr std::uint64_t kZip64Version = 45;
constexpr std::uint64_t kMostInflated = std::uint64_t{64} << 30;
/// The checksum of a larger member, which is mapped, would take a pass over the disk before any work starts.
constexpr std::uint64_t kMostChecked = std::uint64_t{1} << 30;

const Bytef* zlib_bytes(std::string_view bytes) { return reinterpret_cast<const Bytef*>(bytes.data()); }
std::uint64_t checksum(std::string_view bytes) { return crc32_z(0, zlib_bytes(bytes), bytes.size()); }

Bytes inflated(std::string_view packed, int window_bits, std::uint64_t most) {
  z_stream stream{};
  if (inflateInit2(&stream, window_bits) != Z_OK) fail<Error>("out of memory while decompressing");
  const std::unique_ptr<z_stream, int (*)(z_stream*)> release(&stream, &inflateEnd);
  std::string content;
  std::array<char, 1 << 16> block{};
  for (int status = Z_OK; status != Z_STREAM_END;) {
    const auto offered = static_cast<uInt>(std::min<std::size_t>(packed.size(), 1U << 30U));
    stream.next_in = zlib_bytes(packed);
    stream.avail_in = offered;
    stream.next_out = reinterpret_cast<Bytef*>(block.data());
    stream.avail_out = block.size();
    status = inflate(&stream, Z_NO_FLUSH);
    if (status != Z_OK && status != Z_STREAM_END) fail<FileError>("the compressed data is truncated or damaged");
    packed.remove_prefix(offered - stream.avail_in);
    content.append(block.data(), block.size() - stream.avail_out);
    if (content.size() > most) fail<FileError>("the compressed data expands to more than {} bytes", most);
  }
  return Bytes::own(std::move(content));
}

/// Replaces each field that says "see zip64" with its value from the entry's extra data.
void read_zip64_fields(std::string_view extra, std::initializer_list<std::uint64_t*> fields) {
  for (std::uint64_t at = 0; at < extra.size(); at += 4 + little_endian_at(extra, at + 2, 2)) {
    if (little_endian_at(extra, at, 2) != 1) continue;
    std::uint64_t next = at + 4;
    for (std::uint64_t* field : fields) {
      if (*field == kSeeZip64) *field = little_endian_at(extra, std::exchange(next, next + 8), 8);
    }
  }
}

void append_fields(std::string& content, std::initializer_list<std::pair<std::uint64_t, std::size_t>> fields) {
  for (const auto& [value, size] : fields) append_little_endian(content, value, size);
}

}  // namespace

bool is_gzip(std::string_view content) { return content.starts_with("\x1F\x8B"); }
Bytes gunzip(std::string_view content) { return inflated(content, 16 + MAX_WBITS, kMostInflated); }

bool is_zip(std::string_view content) {
  return content.starts_with(kMemberMagic) || content.starts_with(kEndMagic) || content.starts_with(kEnd64Magic);
}

std::map<std::string, Bytes> unzip(const Bytes& content) {
  const std::string_view zip = content.view;
  const auto field = [&](std::uint64_t at, std::size_t size) { return little_endian_at(zip, at, size); };
  const std::size_t end = zip.rfind(kEndMagic);
  if (end == std::string_view::npos || zip.size() - end < kEndSize) fail<FileError>("the archive is truncated");
  const bool is_zip64 = end >= 20 && zip.substr(end - 20).starts_with(kLocator64Magic);
  std::uint64_t entry = is_zip64 ? field(field(end - 12, 8) + 48, 8) : field(end + 16, 4);

  std::map<std::string, Bytes> members;
  while (bytes_at(zip, entry, 4) == kEntryMagic) {
    const std::string_view name = bytes_at(zip, entry + 46, field(entry + 28, 2));
    const std::string_view extra = bytes_at(zip, entry + 46 + name.size(), field(entry + 30, 2));
    std::uint64_t size = field(entry + 24, 4);
    std::uint64_t packed_size = field(entry + 20, 4);
    std::uint64_t start = field(entry + 42, 4);
    read_zip64_fields(extra, {&size, &packed_size, &start});
    const std::string_view packed =
        bytes_at(zip, start + 30 + field(start + 26, 2) + field(start + 28, 2), packed_size);
    const std::uint64_t method = field(entry + 10, 2);
    if (method != 0 && method != Z_DEFLATED) fail<FileError>("{} is compressed by an unknown method", quote(name));
    Bytes member = method == 0 ? content.part(packed) : inflated(packed, -MAX_WBITS, std::min(size, kMostInflated));
    const bool is_checked = method != 0 || size <= kMostChecked;
    if (is_checked && checksum(member.view) != field(entry + 16, 4)) fail<FileError>("{} is damaged", quote(name));
    members[std::string(name)] = std::move(member);
    entry += 46 + name.size() + extra.size() + field(entry + 32, 2);
  }
  return members;
}

std::string to_zip(const std::map<std::string, std::string>& members) {
  constexpr std::uint64_t kUtf8Names = 0x800;
  constexpr std::uint64_t kFirstDay = 0x21;
  std::string zip;
  std::string directory;
  for (const auto& [name, content] : members) {
    if (name.size() > 0xFFFF) fail<FileError>("a name of {} bytes is too long for an archive", name.size());
    std::string shared;  // what the member's header and its entry in the directory have in common
    append_fields(shared, {{kZip64Version, 2},
                           {kUtf8Names, 2},
                           {0, 2},
                           {0, 2},
                           {kFirstDay, 2},
                           {checksum(content), 4},
                           {kSeeZip64, 4},
                           {kSeeZip64, 4},
                           {name.size(), 2}});
    append_fields(directory.append(kEntryMagic), {{kZip64Version, 2}});
    append_fields(directory.append(shared), {{28, 2}, {0, 2}, {0, 2}, {0, 2}, {0, 4}, {kSeeZip64, 4}});
    append_fields(directory.append(name), {{1, 2}, {24, 2}, {content.size(), 8}, {content.size(), 8}, {zip.size(), 8}});
    append_fields(zip.append(kMemberMagic).append(shared), {{20, 2}});
    append_fields(zip.append(name), {{1, 2}, {16, 2}, {content.size(), 8}, {content.size(), 8}});
    zip += content;
  }
  const std::uint64_t start = zip.size();
  append_fields(zip.append(directory).append(kEnd64Magic), {{44, 8},
                                                            {kZip64Version, 2},
                                                            {kZip64Version, 2},
                                                            {0, 8},
                                                            {members.size(), 8},
                                                            {members.size(), 8},
                                                            {directory.size(), 8},
                                                            {start, 8}});
  append_fields(zip.append(kLocator64Magic), {{0, 4}, {start + directory.size(), 8}, {1, 4}});
  append_fields(zip.append(kEndMagic), {{0, 4}, {0xFFFF, 2}, {0xFFFF, 2}, {kSeeZip64, 4}, {kSeeZip64, 4}, {0, 2}});
  return zip;
}

}  // namespace intaglio
