// The floats of at most 8 bits, and the integers of fewer.
#include "base/element.h"

namespace intaglio {
namespace {

struct FloatFormat {
  int exponent_bits = 0;
  int mantissa_bits = 0;
  int bias = 0;
  /// Bit patterns, without the sign.
  unsigned greatest = 0;
  unsigned overflow = 0;
  unsigned nan = 0;

  unsigned sign() const { return 1U << static_cast<unsigned>(exponent_bits + mantissa_bits); }
  bool nan_is_minus_zero() const { return nan == sign() && overflow == nan; }
};

FloatFormat format_of(DType dtype) {
  switch (dtype) {
    case DType::Float8E4M3FN: return {4, 3, 7, 0x7E, 0x7F, 0x7F};
    case DType::Float8E4M3FNUZ: return {4, 3, 8, 0x7F, 0x80, 0x80};
    case DType::Float8E5M2: return {5, 2, 15, 0x7B, 0x7C, 0x7E};
    case DType::Float8E5M2FNUZ: return {5, 2, 16, 0x7F, 0x80, 0x80};
    // These have no NaN, and make -0 of it.
    case DType::Float6E2M3: return {2, 3, 1, 0x1F, 0x1F, 0x20};
    case DType::Float6E3M2: return {3, 2, 3, 0x1F, 0x1F, 0x20};
    default: return {2, 1, 1, 0x7, 0x7, 0x8};
  }
}

// E8M0 is only an exponent: it has no sign and no zero.
constexpr int kExponentBias = 127;
constexpr std::uint8_t kExponentNan = 0xFF;

std::uint8_t encode_exponent(float value) {
  if (!(value > 0) || std::isinf(value)) return kExponentNan;
  int exponent = 0;
  const float fraction = std::frexp(value, &exponent);
  return static_cast<std::uint8_t>(std::max(exponent + kExponentBias - (fraction < 0.75F ? 1 : 0), 0));
}

unsigned mask_of(DType dtype) { return (1U << static_cast<unsigned>(bits_of(dtype))) - 1; }

}  // namespace

float greatest_small(DType dtype) {
  if (dtype == DType::Float8E8M0) return decode_small(dtype, kExponentNan - 1);
  if (is_float(dtype)) return decode_small(dtype, format_of(dtype).greatest);
  return static_cast<float>(dtype == DType::Int4 || dtype == DType::Int2 ? mask_of(dtype) / 2 : mask_of(dtype));
}

float decode_small(DType dtype, std::uint8_t bits) {
  if (dtype == DType::Float8E8M0) return bits == kExponentNan ? NAN : std::ldexp(1.0F, bits - kExponentBias);
  const unsigned code = bits & mask_of(dtype);
  if (!is_float(dtype)) {
    const auto value = static_cast<float>(code);
    return value > greatest_small(dtype) ? value - static_cast<float>(mask_of(dtype) + 1) : value;
  }
  const FloatFormat format = format_of(dtype);
  const unsigned magnitude = code & (format.sign() - 1);
  if (code == format.nan && format.nan_is_minus_zero()) return NAN;
  const int one = 1 << format.mantissa_bits;
  const int exponent = static_cast<int>(magnitude) / one;
  const int steps = (static_cast<int>(magnitude) % one) + (exponent == 0 ? 0 : one);
  float value = std::ldexp(static_cast<float>(steps), std::max(exponent, 1) - format.bias - format.mantissa_bits);
  if (magnitude > format.greatest) value = magnitude == format.overflow && magnitude != format.nan ? INFINITY : NAN;
  return code == magnitude ? value : -value;
}

std::uint8_t encode_small(DType dtype, float value) {
  if (dtype == DType::Float8E8M0) return encode_exponent(value);
  if (!is_float(dtype)) return convert<std::uint8_t>(value) & mask_of(dtype);
  const FloatFormat format = format_of(dtype);
  if (std::isnan(value)) return format.nan;
  const float size = std::min(std::abs(value), 0x1p20F);
  // The patterns count up with the value, so a mantissa that rounds up carries into the exponent by itself.
  const int exponent = std::max(size == 0 ? 0 : std::ilogb(size) + format.bias, 1);
  const auto steps = static_cast<int>(std::nearbyint(std::ldexp(size, format.mantissa_bits + format.bias - exponent)));
  const auto code = static_cast<unsigned>(((exponent - 1) << format.mantissa_bits) + steps);
  const bool is_negative = std::signbit(value) && (code != 0 || !format.nan_is_minus_zero());
  return (code > format.greatest ? format.overflow : code) | (is_negative ? format.sign() : 0);
}

}  // namespace intaglio
