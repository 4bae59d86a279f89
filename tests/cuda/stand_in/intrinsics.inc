// CUDA C++, as far as the kernels use it, for a host compiler.
#include "machine.h"

static Machine* machine;

#define __global__
#define __device__
#define __forceinline__ inline
#define __grid_constant__
#define __launch_bounds__(threads)
#define __shared__ static
#define threadIdx machine->thread
#define blockIdx machine->block
#define __syncthreads machine->barrier
#define half_bits machine->half_bits
#define half_value machine->half_value
#define memcpy __builtin_memcpy

// Every access to device memory goes through the prelude's `raw<Bytes>`. Any other one crashes.
#define __builtin_assume(fact)
#define __builtin_assume_aligned(address, alignment) machine->access(address, Bytes, alignment)

#define __umulhi(a, b) (unsigned)((unsigned long long)(unsigned)(a) * (b) >> 32)
#define __fmul_rn(a, b) ((a) * (b))
#define __fdividef(a, b) ((a) / (b))
#define __dmul_rn(a, b) ((a) * (b))
#define __float_as_uint(x) __builtin_bit_cast(unsigned, (float)(x))
#define __uint_as_float(x) __builtin_bit_cast(float, (unsigned)(x))

template <class T>
static T __shfl_xor_sync(unsigned, T value, int mask) {
  unsigned long long bits = 0;
  memcpy(&bits, &value, sizeof value);
  bits = machine->shuffle(bits, mask);
  memcpy(&value, &bits, sizeof value);
  return value;
}

#define UNARY(name) double name(double); float name##f(float);
#define BINARY(name) double name(double, double); float name##f(float, float);
extern "C" {
UNARY(fabs) UNARY(floor) UNARY(ceil) UNARY(rint) UNARY(sqrt) UNARY(exp) UNARY(expm1) UNARY(log) UNARY(log1p)
UNARY(tanh) UNARY(erf) UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos) UNARY(atan) UNARY(asinh) UNARY(acosh)
UNARY(atanh) BINARY(fmod) BINARY(pow)
double fma(double, double, double);
float fmaf(float, float, float);
}

template <class Words>
static void call(void (*kernel)(Words), const void* words) {
  kernel(*static_cast<const Words*>(words));
}
#define ENTRY(name) \
  extern "C" __attribute__((visibility("default"))) void run_##name(Machine* own, const void* words) { \
    machine = own; \
    call(name, words); \
  }
