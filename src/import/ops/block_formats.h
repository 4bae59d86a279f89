// The formats in which GGUF files store quantised weights: blocks of bytes, each with its own scales.
#pragma once

#include <array>
#include <cstring>
#include <string_view>

#include "base/element.h"

namespace intaglio {

/// Reads the fields of one block. Offsets count bytes.
class Block {
 public:
  explicit Block(const std::uint8_t* bytes) : bytes_(bytes) {}

  template <class T>
  T read(int offset) const {
    std::array<std::uint8_t, sizeof(T)> bytes{};
    std::memcpy(bytes.data(), bytes_ + offset, sizeof(T));
    return std::bit_cast<T>(bytes);
  }
  float half(int offset) const { return static_cast<float>(read<Half>(offset)); }

  /// Code `i` of an array of `bits`-bit codes. They fill the lowest bits of `run` bytes, then the next bits of the same
  /// bytes, and so on, before they go on to the next run.
  int code(int offset, int bits, int run, int i) const {
    const int layers = 8 / bits;
    const int layer = i / run;
    return (bytes_[offset + (layer / layers * run) + (i % run)] >> (layer % layers * bits)) & ((1 << bits) - 1);
  }

 private:
  const std::uint8_t* bytes_;
};

struct BlockFormat {
  std::string_view name;
  int elements = 0;
  int bytes = 0;
  float (*element)(Block, int index) = nullptr;
};

/// Fails, with a list of the names, for one that is not supported.
const BlockFormat& block_format(std::string_view name);

}  // namespace intaglio
