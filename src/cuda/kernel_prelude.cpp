// What every kernel can use. Its conversions are those of base/element.h, and its random bits those of base/random.h.
#include "cuda/kernel_code.h"

namespace intaglio::cuda {

const std::string_view kPrelude = R"cuda(
using i8 = signed char; using i16 = short; using i32 = int; using i64 = long long;
using u8 = unsigned char; using u16 = unsigned short; using u32 = unsigned; using u64 = unsigned long long;
#define DEVICE __device__ __forceinline__
#define UNROLL _Pragma("unroll")

template <int N> struct Words { i64 at[N]; };
template <class T> DEVICE T least(T a, T b) { return a < b ? a : b; }
template <class T> DEVICE T clamped(T x, T size) { return x < 0 ? 0 : x < size ? x : size - 1; }

// Indices of 32 bits are divided by a multiplication and a shift.
DEVICE i32 divided(i32 n, i64, i64 magic) { return (__umulhi(n, (u32)magic) + n) >> (u32)(magic >> 32); }
DEVICE i64 divided(i64 n, i64 size, i64) { return n / size; }

// Memory.
template <class T, int N> struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Pack { T at[N]; };
template <int Bytes> struct Raw { using Type = Pack<u32, Bytes / 4>; };
template <> struct Raw<2> { using Type = u16; };
template <> struct Raw<1> { using Type = u8; };
template <int Bytes> DEVICE typename Raw<Bytes>::Type& raw(void* p) {
  __builtin_assume(__isGlobal(p));
  return *(typename Raw<Bytes>::Type*)__builtin_assume_aligned(p, Bytes < 16 ? Bytes : 16);
}
template <class To, class From> DEVICE To with_bits(From from) { To to; memcpy(&to, &from, sizeof to); return to; }
template <int N, class T> DEVICE Pack<T, N> load(T* p) { return with_bits<Pack<T, N>>(raw<sizeof(T) * N>(p)); }
template <int N, class T> DEVICE void store(Pack<T, N> x, T* p) {
  raw<sizeof x>(p) = with_bits<typename Raw<sizeof x>::Type>(x);
}
template <class T> DEVICE T get(T* p) { return load<1>(p).at[0]; }
template <class T> DEVICE void put(T x, T* p) { store(Pack<T, 1>{{x}}, p); }
template <int N, class T, class I> DEVICE Pack<T, N> load(T* p, I step) {
  Pack<T, N> x;
  UNROLL for (int v = 0; v < N; ++v) x.at[v] = get(p + v * step);
  return x;
}
template <int N, class T, class I> DEVICE void store(Pack<T, N> x, T* p, I step) {
  UNROLL for (int v = 0; v < N; ++v) put(x.at[v], p + v * step);
}
template <int N, class T> DEVICE Pack<T, N> counting(T first, T step) {
  Pack<T, N> x;
  UNROLL for (int v = 0; v < N; ++v) x.at[v] = first + v * step;
  return x;
}
template <int N, class T> DEVICE Pack<T, N> repeated(T value) {
  Pack<T, N> x;
  UNROLL for (int v = 0; v < N; ++v) x.at[v] = value;
  return x;
}

// Floats become integers by truncation. NaN gives 0, and they saturate at 64 bits.
template <class F> DEVICE i64 truncated(F x) {
  return x != x ? 0 : x >= (F)0x1p63 ? 0x7FFFFFFFFFFFFFFF : x <= (F)-0x1p63 ? -0x7FFFFFFFFFFFFFFF - 1 : (i64)x;
}
template <class F> DEVICE u64 truncated_unsigned(F x) {
  return x >= (F)0x1p64 ? ~0ULL : x >= (F)0x1p63 ? (u64)x : (u64)truncated(x);
}

// The types that are only stored. A cast to one encodes, and a cast from one decodes.
#ifdef __CUDA_ARCH__
DEVICE u16 half_bits(float x) { u16 h; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(h) : "f"(x)); return h; }
DEVICE float half_value(u16 h) { float x; asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(h)); return x; }
#endif
DEVICE u16 brain_bits(float x) {
#if __CUDA_ARCH__ >= 800
  u32 pair;  // converting a pair is faster than converting one
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(0.0f), "f"(x));
  return pair;
#else
  const u32 all = __float_as_uint(x);
  return x != x ? 0x7FFF : (all + 0x7FFF + (all >> 16 & 1)) >> 16;
#endif
}
struct Half {
  u16 bits;
  Half() = default;
  DEVICE explicit Half(float x) : bits(half_bits(x)) {}
  DEVICE explicit operator float() const { return half_value(bits); }
};
struct Brain {
  u16 bits;
  Brain() = default;
  DEVICE explicit Brain(float x) : bits(brain_bits(x)) {}
  DEVICE explicit operator float() const { return __uint_as_float((u32)bits << 16); }
};
struct Flag {
  u8 bits;
  Flag() = default;
  DEVICE explicit Flag(bool x) : bits(x) {}
  DEVICE explicit operator bool() const { return bits != 0; }
};
template <class T, int Bits> struct SmallInteger {
  u8 bits;
  SmallInteger() = default;
  DEVICE explicit SmallInteger(T x) : bits(x & ((1 << Bits) - 1)) {}
  DEVICE explicit operator T() const { return (T)(bits << (8 - Bits)) >> (8 - Bits); }
};
template <int Exponent, int Mantissa, int Bias, int Greatest, int Overflow, int Nan> struct SmallFloat {
  static constexpr int Sign = 1 << (Exponent + Mantissa);
  static constexpr bool NanIsMinusZero = Nan == Sign && Overflow == Nan;
  u8 bits;
  SmallFloat() = default;
  DEVICE explicit SmallFloat(float x) {
    const float size = least(fabsf(x), 0x1p20f);
    const int biased = (int)(__float_as_uint(size) >> 23) - 127 + Bias, exponent = biased < 1 ? 1 : biased;
    const float scale = __uint_as_float((127 + Mantissa + Bias - exponent) << 23);
    const int code = ((exponent - 1) << Mantissa) + (int)rintf(size * scale);
    const bool is_negative = __float_as_uint(x) >> 31 && (code != 0 || !NanIsMinusZero);
    bits = x != x ? Nan : (code > Greatest ? Overflow : code) | (is_negative ? Sign : 0);
  }
  DEVICE explicit operator float() const {
    const int code = bits & (2 * Sign - 1), size = code & (Sign - 1), exponent = size >> Mantissa;
    const int steps = (size & ((1 << Mantissa) - 1)) + (exponent == 0 ? 0 : 1 << Mantissa);
    float x = steps * __uint_as_float((127 + (exponent < 1 ? 1 : exponent) - Bias - Mantissa) << 23);
    if (size > Greatest || (NanIsMinusZero && code == Nan)) {
      x = __uint_as_float(size == Overflow && size != Nan ? 0x7F800000 : 0x7FC00000);
    }
    return code == size ? x : -x;
  }
};
struct PowerOfTwo {
  u8 bits;
  PowerOfTwo() = default;
  DEVICE explicit PowerOfTwo(float x) {
    const u32 all = __float_as_uint(x);
    bits = all == 0 || all >= 0x7F800000 ? 0xFF : all < 0x600000 ? 0 : (all + 0x400000) >> 23;
  }
  DEVICE explicit operator float() const {
    return __uint_as_float(bits == 0xFF ? 0x7FC00000 : bits == 0 ? 0x400000 : (u32)bits << 23);
  }
};

// Arithmetic. Integers wrap, and a NaN wins. A product is never fused with a sum, so it has one value in all kernels.
struct Add {
  template <class T> DEVICE static T of(T a, T b) { return (T)((u64)a + (u64)b); }
  DEVICE static float of(float a, float b) { return a + b; }
  DEVICE static double of(double a, double b) { return a + b; }
};
struct Mul {
  template <class T> DEVICE static T of(T a, T b) { return (T)((u64)a * (u64)b); }
  DEVICE static float of(float a, float b) { return __fmul_rn(a, b); }
  DEVICE static double of(double a, double b) { return __dmul_rn(a, b); }
};
struct Max {
  template <class T> DEVICE static T of(T a, T b) { return a > b || a != a ? a : b; }
#if __CUDA_ARCH__ >= 800
  DEVICE static float of(float a, float b) { asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b)); return a; }
#endif
};
struct Min {
  template <class T> DEVICE static T of(T a, T b) { return a < b || a != a ? a : b; }
#if __CUDA_ARCH__ >= 800
  DEVICE static float of(float a, float b) { asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b)); return a; }
#endif
};
struct Last { template <class T> DEVICE static T of(T, T b) { return b; } };
template <class T> DEVICE T multiply_add(T a, T b, T c) { return Add::of(Mul::of(a, b), c); }
DEVICE float multiply_add(float a, float b, float c) { return fmaf(a, b, c); }
DEVICE double multiply_add(double a, double b, double c) { return fma(a, b, c); }
template <class T> DEVICE bool is_negative(T a) { return a < 1 && a != 0; }
template <class T> DEVICE bool is_minus_one(T a) { return is_negative(a) && (i64)a == -1; }
template <class T> DEVICE T quotient(T a, T b) { return b == 0 ? 0 : is_minus_one(b) ? (T)(0 - (u64)a) : (T)(a / b); }
template <class T> DEVICE T rest(T a, T b) { return b == 0 || is_minus_one(b) ? 0 : a % b; }
template <class T> DEVICE T power(T base, T exponent) {
  if (is_negative(exponent) && base != 1 && !is_minus_one(base)) return 0;
  u64 result = 1;
  for (u64 factor = base, left = exponent; left != 0; left /= 2, factor *= factor) result *= left % 2 ? factor : 1;
  return (T)result;
}
// This division is within two units of the last place. The exact one takes a fifth of a GELU's instructions.
DEVICE float sigmoid(float x) { const float e = expf(-fabsf(x)); return __fdividef(x < 0 ? e : 1, 1 + e); }
DEVICE double sigmoid(double x) { const double e = exp(-fabs(x)); return (x < 0 ? e : 1) / (1 + e); }
// The GPU's pow may fall just short of a whole result, which a cast to an integer would then truncate.
DEVICE float snapped(float y, float a, float b) { return b >= 0 && a == rintf(a) && b == rintf(b) ? rintf(y) : y; }
DEVICE double snapped(double y, double a, double b) { return b >= 0 && a == rint(a) && b == rint(b) ? rint(y) : y; }
DEVICE u64 random_bits(u64 key, u64 counter) {
  u64 bits = key + (counter + 1) * 0x9E3779B97F4A7C15;
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
  return bits ^ bits >> 31;
}

// Reductions within a block. All its threads take part, and the order is fixed.
template <int Bytes> DEVICE void* shared_cells() { __shared__ u64 cells[Bytes / 8]; return cells; }
// Each run of `Lanes` threads, a power of two, gets its total.
template <class F, int Lanes, class T> DEVICE T fold_across(T a) {
  UNROLL for (int d = Lanes < 32 ? Lanes / 2 : 16; d > 0; d /= 2) a = F::of(a, (T)__shfl_xor_sync(~0u, +a, d));
  if constexpr (Lanes > 32) {
    constexpr int Warps = Lanes / 32;
    T* cells = (T*)shared_cells<32 * sizeof(T)>();
    __syncthreads();
    if (threadIdx.x % 32 == 0) cells[threadIdx.x / 32] = a;
    __syncthreads();
    a = fold_across<F, Warps>(cells[threadIdx.x / Lanes * Warps + threadIdx.x % Warps]);
  }
  return a;
}
// The threads stand in `height` rows of `width`, and those of the first row get their column's total.
template <class F, class T, int N> DEVICE void fold_down(Pack<T, N>& a, int width, int height) {
  if (height == 1) return;
  T* cells = (T*)shared_cells<256 * sizeof a>() + threadIdx.x;
  __syncthreads();
  UNROLL for (int v = 0; v < N; ++v) cells[v * 256] = a.at[v];
  for (int half; height > 1; height = half) {
    half = (height + 1) / 2;
    __syncthreads();
    if ((int)threadIdx.x >= (height - half) * width) continue;
    UNROLL for (int v = 0; v < N; ++v) cells[v * 256] = a.at[v] = F::of(a.at[v], cells[v * 256 + half * width]);
  }
}
)cuda";

}  // namespace intaglio::cuda
