// The most that the cores can do: multiply-adds that touch no memory, and one pass over far more than any cache holds.
// clang-format off
#include "cpu/kernels/highway.h"
#include <chrono>
#include "base/memory.h"
#include "cpu/kernel.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/ceilings.cpp"
#include <hwy/foreach_target.h>
#include "cpu/kernels/vector-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace intaglio::cpu::HWY_NAMESPACE {
namespace {

/// Returns the number of operations.
double multiply_and_add(float* memory) {
  constexpr int kChains = 12;  // enough independent sums to hide the latency
  constexpr int kTrips = 1 << 21;
  const Vector factor = load(memory);
  std::array<Vector, kChains> sums;
  for (int i = 0; i < kChains; ++i) sums[i] = load(memory + i);
  for (int trip = 0; trip < kTrips; ++trip) {
#pragma GCC unroll 12
    for (Vector& sum : sums) sum = hn::MulAdd(sum, factor, factor);
  }
  for (int i = 0; i < kChains; ++i) store(sums[i], memory + (i * kLanes));
  return 2.0 * kLanes * kChains * kTrips;
}

void negate(float* memory, std::int64_t count) {
  for (std::int64_t i = 0; i < count; i += kLanes) {
    __builtin_prefetch(memory + i + kAhead);
    store(hn::Neg(load(memory + i)), memory + i);
  }
}

}  // namespace
}  // namespace intaglio::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace intaglio::cpu {

Ceilings measure_ceilings(const Machine& machine) {
  constexpr std::int64_t kFloats = 1 << 27;
  constexpr int kRounds = 7;
  Tensor memory = Tensor::zeros({DType::Float32, {kFloats}});
  const std::int64_t share = kFloats / machine.threads / kGrain * kGrain;
  const auto best_rate = [&](const auto& work) {
    double best = 0;
    for (int round = 0; round < kRounds; ++round) {
      std::vector<double> done(machine.threads);
      const auto start = std::chrono::steady_clock::now();
      machine.pool->for_each(machine.threads, [&](std::int64_t task, int) {
        done[task] = work(memory.values<float>().data() + (task * share));
      });
      best = std::max(best, done[0] * machine.threads /
                                std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
    }
    return best;
  };
  return {best_rate(INTAGLIO_FOR_TARGET(machine.target, multiply_and_add)), best_rate([&](float* part) {
            INTAGLIO_FOR_TARGET(machine.target, negate)(part, share);
            return 2.0 * sizeof(float) * static_cast<double>(share);
          })};
}

}  // namespace intaglio::cpu
#endif
