// clang-format off
#include "cpu/kernels/highway.h"
#include "cpu/kernels/update.h"
#include "ir/updates.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/update.cpp"
#include <hwy/foreach_target.h>
#include "cpu/kernels/vector-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace intaglio::cpu::HWY_NAMESPACE {
namespace {

void sgd(const UpdateRun& run) {
  const auto [gradient, in, out, numbers, size, ahead] = run;
  using enum update::Sgd::Number;
  std::array<Vector, kNumbers> s;
  for (std::size_t i = 0; i < s.size(); ++i) s[i] = splat(numbers[i]);
  // Without momentum the velocity stays as it is, and need not be touched.
  const bool has_velocity =
      numbers[kMomentum] != 1 || numbers[kIntake] != 0 || numbers[kVelocityShare] != 0 || in[1] != out[1];
  for (std::int64_t i = 0; i < size; i += kLanes) {
    const std::int64_t count = size - i;
    __builtin_prefetch(in[0] + i + ahead);
    const Vector weight = load_first(in[0] + i, count);
    const Vector g = hn::MulAdd(s[kDecay], weight, hn::Mul(s[kScale], load_first(gradient + i, count)));
    Vector step = hn::Mul(s[kGradientShare], g);
    if (has_velocity) {
      __builtin_prefetch(in[1] + i + ahead);
      const Vector velocity = hn::MulAdd(s[kMomentum], load_first(in[1] + i, count), hn::Mul(s[kIntake], g));
      store_first(velocity, out[1] + i, count);
      step = hn::MulAdd(s[kVelocityShare], velocity, step);
    }
    store_first(hn::NegMulAdd(s[kRate], step, weight), out[0] + i, count);
  }
}

void adam(const UpdateRun& run) {
  const auto [gradient, in, out, numbers, size, ahead] = run;
  using enum update::Adam::Number;
  std::array<Vector, kNumbers> s;
  for (std::size_t i = 0; i < s.size(); ++i) s[i] = splat(numbers[i]);
  for (std::int64_t i = 0; i < size; i += kLanes) {
    const std::int64_t count = size - i;
    for (const float* tensor : in) __builtin_prefetch(tensor + i + ahead);
    __builtin_prefetch(gradient + i + (kAhead / 4));
    const Vector weight = load_first(in[0] + i, count);
    const Vector g = hn::MulAdd(s[kDecay], weight, hn::Mul(s[kScale], load_first(gradient + i, count)));
    const Vector old_mean = load_first(in[1] + i, count);
    const Vector m = hn::MulAdd(s[kMeanIntake], hn::Sub(g, old_mean), old_mean);
    const Vector v = hn::MulAdd(s[kSquareKeep], load_first(in[2] + i, count), hn::Mul(s[kSquareIntake], hn::Mul(g, g)));
    const Vector step = hn::Div(m, hn::MulAdd(hn::Sqrt(v), s[kSquareCorrection], s[kEpsilon]));
    store_first(hn::NegMulAdd(s[kRate], step, hn::Mul(s[kShrink], weight)), out[0] + i, count);
    store_first(m, out[1] + i, count);
    store_first(v, out[2] + i, count);
  }
}

constexpr UpdateKernels kKernels{sgd, adam};

}  // namespace
}  // namespace intaglio::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
const intaglio::cpu::UpdateKernels& intaglio::cpu::update_kernels(Target target) {
  return INTAGLIO_FOR_TARGET(target, kKernels);
}
#endif
