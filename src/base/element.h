// Elements as C++ values: the storage type of each DType, and conversions that are defined for every value.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "intaglio/tensor.h"

namespace intaglio {

struct Half {
  std::uint16_t bits = 0;

  Half() = default;
  explicit Half(float value) {
    const auto all = std::bit_cast<std::uint32_t>(value);
    const std::uint32_t magnitude = all & 0x7FFFFFFFU;
    std::uint32_t result = 0;
    if (magnitude >= 0x47800000U) {
      result = std::isnan(value) ? 0x7E00U : 0x7C00U;
    } else if (magnitude < 0x38800000U) {  // subnormal: adding 0.5 rounds at the right bit
      result = std::bit_cast<std::uint32_t>(std::abs(value) + 0.5F) - 0x3F000000U;
    } else {
      result = (magnitude - 0x38000000U + 0xFFFU + ((magnitude >> 13U) & 1U)) >> 13U;
    }
    bits = static_cast<std::uint16_t>(result | ((all >> 16U) & 0x8000U));
  }
  explicit operator float() const {
    const std::uint32_t magnitude = bits & 0x7FFFU;
    const std::uint32_t rebias = magnitude >= 0x7C00U ? 0x70000000U : 0x38000000U;
    const float value = magnitude < 0x400U ? static_cast<float>(magnitude) * 0x1p-24F
                                           : std::bit_cast<float>((magnitude << 13U) + rebias);
    return (bits & 0x8000U) != 0 ? -value : value;
  }
};

struct BrainFloat {
  std::uint16_t bits = 0;

  BrainFloat() = default;
  explicit BrainFloat(float value) {
    const auto all = std::bit_cast<std::uint32_t>(value);
    bits = static_cast<std::uint16_t>(std::isnan(value) ? 0x7FC0U : (all + 0x7FFFU + ((all >> 16U) & 1U)) >> 16U);
  }
  explicit operator float() const { return std::bit_cast<float>(static_cast<std::uint32_t>(bits) << 16U); }
};

/// A stored bool. Any byte but 0 is true, since files and callers' arrays may hold others than 1.
struct Flag {
  std::uint8_t bits = 0;

  Flag() = default;
  explicit Flag(float value) : bits(value != 0 ? 1 : 0) {}
  explicit operator float() const { return bits != 0 ? 1.0F : 0.0F; }
};

inline bool is_small(DType dtype) { return dtype >= DType::Float8E4M3FN && dtype <= DType::Float6E3M2; }
/// How many bits an element takes in a file.
int bits_of(DType dtype);
/// The greatest finite value of a small type.
float greatest_small(DType dtype);
float decode_small(DType dtype, std::uint8_t bits);
/// Integers wrap. Floats round to even; too large a one becomes what its type has: infinity, NaN, or the greatest.
std::uint8_t encode_small(DType dtype, float value);

/// A float of at most 8 bits, or an integer of fewer.
template <DType kType>
struct Small {
  std::uint8_t bits = 0;

  Small() = default;
  explicit Small(float value) : bits(encode_small(kType, value)) {}
  explicit operator float() const { return decode_small(kType, bits); }
};

/// Holds every value of every integer type exactly.
__extension__ using Wide = __int128;

/// Integers wrap. Floats become integers by truncation; NaN gives 0, and they saturate at 64 bits.
template <class To, class From>
To convert(From value) {
  if constexpr (std::is_same_v<To, From>) {
    return value;
  } else if constexpr (std::is_class_v<From>) {
    return convert<To>(static_cast<float>(value));
  } else if constexpr (std::is_same_v<To, Flag>) {
    return Flag(value != 0 ? 1.0F : 0.0F);
  } else if constexpr (std::is_class_v<To>) {
    return To(static_cast<float>(value));
  } else if constexpr (std::is_floating_point_v<From> && !std::is_floating_point_v<To>) {
    using Limits = std::numeric_limits<std::int64_t>;
    if (std::abs(value) < From{0x1p63}) return static_cast<To>(static_cast<std::int64_t>(value));
    if (std::isnan(value)) return 0;
    if (value < 0 || std::is_signed_v<To>) return static_cast<To>(value < 0 ? Limits::min() : Limits::max());
    return static_cast<To>(value < From{0x1p64} ? static_cast<std::uint64_t>(value) : ~std::uint64_t{0});
  } else {
    return static_cast<To>(value);
  }
}

[[noreturn]] void refuse_dtype(DType dtype);

/// Calls `visitor` with a value of the C++ type that stores `dtype`, which is not small.
template <class Visitor>
decltype(auto) visit_common_dtype(DType dtype, const Visitor& visitor) {
  // NOLINTBEGIN(bugprone-branch-clone): the branches differ in their argument's type
  switch (dtype) {
    case DType::Float32: return visitor(float{});
    case DType::Float64: return visitor(double{});
    case DType::Float16: return visitor(Half{});
    case DType::BFloat16: return visitor(BrainFloat{});
    case DType::Bool: return visitor(Flag{});
    case DType::Int8: return visitor(std::int8_t{});
    case DType::Int16: return visitor(std::int16_t{});
    case DType::Int32: return visitor(std::int32_t{});
    case DType::Int64: return visitor(std::int64_t{});
    case DType::UInt8: return visitor(std::uint8_t{});
    case DType::UInt16: return visitor(std::uint16_t{});
    case DType::UInt32: return visitor(std::uint32_t{});
    case DType::String:
    case DType::UInt64: return visitor(std::uint64_t{});
    default: refuse_dtype(dtype);
  }
  // NOLINTEND(bugprone-branch-clone)
}

/// The same for any type.
template <class Visitor>
decltype(auto) visit_dtype(DType dtype, const Visitor& visitor) {
  using enum DType;
  switch (dtype) {
    case Float8E4M3FN: return visitor(Small<Float8E4M3FN>{});
    case Float8E4M3FNUZ: return visitor(Small<Float8E4M3FNUZ>{});
    case Float8E5M2: return visitor(Small<Float8E5M2>{});
    case Float8E5M2FNUZ: return visitor(Small<Float8E5M2FNUZ>{});
    case Float8E8M0: return visitor(Small<Float8E8M0>{});
    case Float4E2M1: return visitor(Small<Float4E2M1>{});
    case Float6E2M3: return visitor(Small<Float6E2M3>{});
    case Float6E3M2: return visitor(Small<Float6E3M2>{});
    case UInt4: return visitor(Small<UInt4>{});
    case Int4: return visitor(Small<Int4>{});
    case UInt2: return visitor(Small<UInt2>{});
    case Int2: return visitor(Small<Int2>{});
    default: return visit_common_dtype(dtype, visitor);
  }
}

inline bool is_narrow_float(DType dtype) { return is_float(dtype) && size_of(dtype) < sizeof(float); }

// One element at a time, for code that values plainness over speed.
double real_at(const Tensor& tensor, std::int64_t index);
Wide integer_at(const Tensor& tensor, std::int64_t index);
void set_real(Tensor& tensor, std::int64_t index, double value);
void set_integer(Tensor& tensor, std::int64_t index, Wide value);

/// A number, rounded to a type. The only one that stands for a string is 0, the empty one.
Tensor scalar_of(DType dtype, double value);
/// Whether all elements have the same bits.
bool is_uniform(const Tensor& tensor);
/// The least and the greatest value of a type: the infinities, for floats.
Tensor lowest(DType dtype);
Tensor highest(DType dtype);

}  // namespace intaglio
