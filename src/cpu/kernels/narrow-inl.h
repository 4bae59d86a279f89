// The 16-bit floats, with the very bits of Half and BrainFloat. Highway's own conversions truncate, or lose infinities.
#if defined(INTAGLIO_NARROW_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef INTAGLIO_NARROW_INL_H
#undef INTAGLIO_NARROW_INL_H
#else
#define INTAGLIO_NARROW_INL_H
#endif

#include "cpu/kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace intaglio::cpu::HWY_NAMESPACE::narrow {

/// Sixteen bits in each lane.
using Bits = IntegerVector;

HWY_INLINE Bits all(std::int32_t bits) { return hn::Set(Integers(), bits); }
HWY_INLINE Bits bits_of(Vector x) { return hn::BitCast(Integers(), x); }
HWY_INLINE Vector float_of(Bits bits) { return hn::BitCast(Floats(), bits); }
HWY_INLINE Bits sign_of(Vector x) { return hn::And(hn::ShiftRight<16>(bits_of(x)), all(0x8000)); }

/// Drops the low bits, rounding to even.
template <int kDropped>
HWY_INLINE Bits rounded(Bits bits) {
  const Bits is_odd = hn::And(hn::ShiftRight<kDropped>(bits), all(1));
  return hn::ShiftRight<kDropped>(hn::Add(hn::Add(bits, is_odd), all((1 << (kDropped - 1)) - 1)));
}

struct Float16 {
  static HWY_INLINE Vector widen(Bits bits) {
    const Bits size = hn::And(bits, all(0x7FFF));
    const Bits normal =
        hn::Add(hn::ShiftLeft<13>(size), hn::IfThenElse(hn::Gt(size, all(0x7BFF)), all(0x70000000), all(0x38000000)));
    const Bits subnormal = bits_of(hn::Mul(hn::ConvertTo(Floats(), size), splat(0x1p-24F)));
    return float_of(
        hn::Or(hn::IfThenElse(hn::Lt(size, all(0x400)), subnormal, normal), hn::ShiftLeft<16>(hn::Xor(bits, size))));
  }

  static HWY_INLINE Bits narrow(Vector x) {
    const Bits size = bits_of(hn::Abs(x));
    const Bits subnormal = hn::Sub(bits_of(hn::Add(hn::Abs(x), splat(0.5F))), all(0x3F000000));
    const Bits normal = hn::Min(rounded<13>(hn::Sub(size, all(0x38000000))), all(0x7C00));
    const Bits number = hn::IfThenElse(hn::Lt(size, all(0x38800000)), subnormal, normal);
    return hn::Or(hn::IfThenElse(hn::Gt(size, all(0x7F800000)), all(0x7E00), number), sign_of(x));
  }
};

struct BFloat16 {
  static HWY_INLINE Vector widen(Bits bits) { return float_of(hn::ShiftLeft<16>(bits)); }

  static HWY_INLINE Bits narrow(Vector x) {
    const Bits size = bits_of(hn::Abs(x));
    const Bits number = hn::Or(rounded<16>(hn::Min(size, all(0x7F800000))), sign_of(x));
    return hn::IfThenElse(hn::Gt(size, all(0x7F800000)), all(0x7FC0), number);
  }
};

using Shorts = hn::Rebind<std::uint16_t, Floats>;

/// The first `count` of the numbers that lie `stride` apart.
template <class Format>
HWY_INLINE Vector load(const std::uint16_t* from, std::int64_t stride, std::int64_t count) {
  std::array<std::uint16_t, kLanes> lanes{};
  const bool is_whole = stride == 1 && count >= kLanes;
  for (std::int64_t i = 0; !is_whole && i < std::min(count, kLanes); ++i) lanes[i] = from[i * stride];
  return Format::widen(hn::PromoteTo(Integers(), hn::LoadU(Shorts(), is_whole ? from : lanes.data())));
}

template <class Format>
HWY_INLINE void store(Vector x, std::uint16_t* to, std::int64_t stride, std::int64_t count) {
  std::array<std::uint16_t, kLanes> lanes;
  const bool is_whole = stride == 1 && count >= kLanes;
  hn::StoreU(hn::DemoteTo(Shorts(), Format::narrow(x)), Shorts(), is_whole ? to : lanes.data());
  for (std::int64_t i = 0; !is_whole && i < std::min(count, kLanes); ++i) to[i * stride] = lanes[i];
}

template <class Format>
HWY_INLINE Vector round(Vector x) {
  return Format::widen(Format::narrow(x));
}

}  // namespace intaglio::cpu::HWY_NAMESPACE::narrow
HWY_AFTER_NAMESPACE();

#endif
