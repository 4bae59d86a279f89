#include "import/ops/block_formats.h"

#include "base/text.h"

namespace intaglio {
namespace {

float real(int code) { return static_cast<float>(code); }

/// The uneven levels of the iq4 formats.
float iq4_level(int code) {
  constexpr std::array kLevels{-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};
  return real(kLevels[code]);
}

float float4(int code) { return decode_small(DType::Float4E2M1, static_cast<std::uint8_t>(code)); }

/// In q4_k and q5_k, each 32 elements have a scale and an offset of 6 bits. Those of the second half of the block have
/// their upper bits above those of the first half.
float with_scale_and_offset(Block b, int i, int code) {
  const int part = i / 32;
  const auto six_bits = [&](int which) {
    const int byte = b.read<std::uint8_t>(4 + (4 * which) + (part % 4));
    return real(part < 4 ? byte & 63 : b.code(12, 4, 4, (4 * which) + (part % 4)) | (byte >> 6 << 4));
  };
  return (b.half(0) * six_bits(0) * real(code)) - (b.half(2) * six_bits(1));
}

float q2_k(Block b, int i) {
  return (b.half(80) * real(b.code(0, 4, 1, i / 16 * 2)) * real(b.code(16, 2, 32, i))) -
         (b.half(82) * real(b.code(0, 4, 1, (i / 16 * 2) + 1)));
}

float q3_k(Block b, int i) {
  const int scale = b.code(96, 4, 8, i / 16) | (b.code(104, 2, 4, i / 16) << 4);
  return b.half(108) * real(scale - 32) * real((b.code(32, 2, 32, i) | (b.code(0, 1, 32, i) << 2)) - 4);
}

float q6_k(Block b, int i) {
  const int code = b.code(0, 4, 64, i) | (b.code(128, 2, 32, i) << 4);
  return b.half(208) * real(b.read<std::int8_t>(192 + (i / 16))) * real(code - 32);
}

float iq4_xs(Block b, int i) {
  const int scale = b.code(4, 4, 1, i / 32) | (b.code(2, 2, 1, i / 32) << 4);
  return b.half(0) * real(scale - 32) * iq4_level(b.code(8, 4, 16, i));
}

/// Each byte is a fraction of 256 whose ternary digits are codes. The bytes form runs of 32, 16 and 4.
float tq1_0(Block b, int i) {
  constexpr std::array kPowers{1, 3, 9, 27, 81};
  const auto [offset, run] = i < 160 ? std::pair(0, 32) : i < 240 ? std::pair(32, 16) : std::pair(48, 4);
  const int index = i - (5 * offset);
  const int fraction = b.read<std::uint8_t>(offset + (index % run)) * kPowers[index / run] % 256;
  return b.half(52) * real((fraction * 3 / 256) - 1);
}

/// Each 16 elements have a float8 scale, whose sign is ignored. Of its two NaNs, one is 0 and the other a number.
float nvfp4(Block b, int i) {
  const auto bits = b.read<std::uint8_t>(i / 16);
  const float scale = bits == 127 ? 0 : bits == 255 ? 480 : decode_small(DType::Float8E4M3FN, bits & 127U);
  return scale * float4(b.code(4, 4, 8, i));
}

/// A code of 4 bits, and a fifth from an array of single bits.
int five_bits(Block b, int offset, int i) { return b.code(offset + 4, 4, 16, i) | (b.code(offset, 1, 1, i) << 4); }

// clang-format off
constexpr auto kFormats = std::to_array<BlockFormat>({
    {"gguf:q1_0", 128, 18, [](Block b, int i) { return b.half(0) * real((2 * b.code(2, 1, 1, i)) - 1); }},
    {"gguf:q2_0", 64, 18, [](Block b, int i) { return b.half(0) * real(b.code(2, 2, 1, i) - 1); }},
    {"gguf:q4_0", 32, 18, [](Block b, int i) { return b.half(0) * real(b.code(2, 4, 16, i) - 8); }},
    {"gguf:q4_1", 32, 20, [](Block b, int i) { return (b.half(0) * real(b.code(4, 4, 16, i))) + b.half(2); }},
    {"gguf:q5_0", 32, 22, [](Block b, int i) { return b.half(0) * real(five_bits(b, 2, i) - 16); }},
    {"gguf:q5_1", 32, 24, [](Block b, int i) { return (b.half(0) * real(five_bits(b, 4, i))) + b.half(2); }},
    {"gguf:q8_0", 32, 34, [](Block b, int i) { return b.half(0) * real(b.read<std::int8_t>(2 + i)); }},
    {"gguf:q8_1", 32, 36, [](Block b, int i) { return b.half(0) * real(b.read<std::int8_t>(4 + i)); }},
    {"gguf:q2_k", 256, 84, q2_k},
    {"gguf:q3_k", 256, 110, q3_k},
    {"gguf:q4_k", 256, 144, [](Block b, int i) { return with_scale_and_offset(b, i, b.code(16, 4, 32, i)); }},
    {"gguf:q5_k", 256, 176, [](Block b, int i) {
       return with_scale_and_offset(b, i, b.code(48, 4, 32, i) | (b.code(16, 1, 32, i) << 4)); }},
    {"gguf:q6_k", 256, 210, q6_k},
    {"gguf:q8_k", 256, 292, [](Block b, int i) { return b.read<float>(0) * real(b.read<std::int8_t>(4 + i)); }},
    {"gguf:iq4_nl", 32, 18, [](Block b, int i) { return b.half(0) * iq4_level(b.code(2, 4, 16, i)); }},
    {"gguf:iq4_xs", 256, 136, iq4_xs},
    {"gguf:tq1_0", 256, 54, tq1_0},
    {"gguf:tq2_0", 256, 66, [](Block b, int i) { return b.half(64) * real(b.code(0, 2, 32, i) - 1); }},
    {"gguf:mxfp4", 32, 17, [](Block b, int i) {
       return std::ldexp(float4(b.code(1, 4, 16, i)), b.read<std::uint8_t>(0) - 127); }},
    {"gguf:nvfp4", 64, 36, nvfp4},
});
// clang-format on

}  // namespace

const BlockFormat& block_format(std::string_view name) {
  Names names;
  for (const BlockFormat& format : kFormats) {
    if (format.name == name) return format;
    names.emplace_back(format.name);
  }
  fail("the format {} is not supported; these are: {}", quote(name), joined(names));
}

}  // namespace intaglio
