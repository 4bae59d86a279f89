// The optimizer updates of ir/updates.h, each in one pass over its tensors.
// clang-format off
#include "cpu/kernels/highway.h"
#include "cpu/kernel.h"
#include "intaglio/extend/ops.h"
#include "ir/updates.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/update.cpp"
#include <hwy/foreach_target.h>
#include "cpu/kernels/vector-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace intaglio::cpu::HWY_NAMESPACE {
namespace {

void sgd(const float* const* in, float* const* out, const float* numbers, std::int64_t begin, std::int64_t end) {
  using enum update::Sgd::Number;
  std::array<Vector, kNumbers> s;
  for (std::size_t i = 0; i < s.size(); ++i) s[i] = splat(numbers[i]);
  // Without momentum the velocity stays as it is, and need not be touched.
  const bool has_velocity =
      numbers[kMomentum] != 1 || numbers[kIntake] != 0 || numbers[kVelocityShare] != 0 || in[2] != out[1];
  for (std::int64_t i = begin; i < end; i += kLanes) {
    const std::int64_t count = end - i;
    const Vector weight = load_first(in[0] + i, count);
    const Vector g = hn::MulAdd(s[kDecay], weight, hn::Mul(s[kScale], load_first(in[1] + i, count)));
    Vector step = hn::Mul(s[kGradientShare], g);
    if (has_velocity) {
      const Vector velocity = hn::MulAdd(s[kMomentum], load_first(in[2] + i, count), hn::Mul(s[kIntake], g));
      store_first(velocity, out[1] + i, count);
      step = hn::MulAdd(s[kVelocityShare], velocity, step);
    }
    store_first(hn::NegMulAdd(s[kRate], step, weight), out[0] + i, count);
  }
}

void adam(const float* const* in, float* const* out, const float* numbers, std::int64_t begin, std::int64_t end) {
  using enum update::Adam::Number;
  std::array<Vector, kNumbers> s;
  for (std::size_t i = 0; i < s.size(); ++i) s[i] = splat(numbers[i]);
  for (std::int64_t i = begin; i < end; i += kLanes) {
    const std::int64_t count = end - i;
    for (int tensor = 0; tensor < 4; ++tensor) __builtin_prefetch(in[tensor] + i + (kAhead / 4));
    const Vector weight = load_first(in[0] + i, count);
    const Vector g = hn::MulAdd(s[kDecay], weight, hn::Mul(s[kScale], load_first(in[1] + i, count)));
    const Vector old_mean = load_first(in[2] + i, count);
    const Vector m = hn::MulAdd(s[kMeanIntake], hn::Sub(g, old_mean), old_mean);
    const Vector v = hn::MulAdd(s[kSquareKeep], load_first(in[3] + i, count), hn::Mul(s[kSquareIntake], hn::Mul(g, g)));
    const Vector step = hn::Div(m, hn::MulAdd(hn::Sqrt(v), s[kSquareCorrection], s[kEpsilon]));
    store_first(hn::NegMulAdd(s[kRate], step, hn::Mul(s[kShrink], weight)), out[0] + i, count);
    store_first(m, out[1] + i, count);
    store_first(v, out[2] + i, count);
  }
}

}  // namespace
}  // namespace intaglio::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace intaglio::cpu {
namespace {

/// The moments of a weight whose gradient has died decay into subnormal numbers, which are a hundred times slower
/// on many x86 processors, and far too small to move a weight. Within an update they count as zero.
class FlushSubnormals {
#ifdef __x86_64__
 public:
  FlushSubnormals() { __builtin_ia32_ldmxcsr(saved_ | kFlushBits); }
  FlushSubnormals(const FlushSubnormals&) = delete;
  FlushSubnormals& operator=(const FlushSubnormals&) = delete;
  ~FlushSubnormals() { __builtin_ia32_ldmxcsr(saved_); }

 private:
  static constexpr unsigned kFlushBits = 0x8040;
  unsigned saved_ = __builtin_ia32_stmxcsr();
#endif
};

}  // namespace

Kernel compile_update(const Step& step, const Machine& machine) {
  const auto run = step.node->is(op::SgdUpdate) ? INTAGLIO_FOR_TARGET(machine.target, sgd)
                                                : INTAGLIO_FOR_TARGET(machine.target, adam);
  return {[run, inputs = std::vector<Address>(step.inputs.begin(), step.inputs.end()),
           outputs = std::vector<Address>(step.outputs.begin(), step.outputs.end()),
           count = step.node->result().size()](const Frame& frame) {
    const std::size_t tensors = outputs.size() + 1;
    std::array<const float*, update::Adam::kMoments + 2> in{};
    std::array<float*, update::Adam::kMoments + 1> out{};
    for (std::size_t i = 0; i < tensors; ++i) in[i] = frame.at<float>(inputs[i]);
    for (std::size_t i = 0; i < outputs.size(); ++i) out[i] = frame.at<float>(outputs[i]);
    const float* numbers = frame.at<float>(inputs.back());
    static_assert(int{update::Sgd::kTaken} == update::Adam::kTaken);
    if (numbers[update::Adam::kTaken] == 0) {
      for (std::size_t i = 0; i < outputs.size(); ++i) {
        if (const float* old = in[i == 0 ? 0 : i + 1]; old != out[i]) std::copy_n(old, count, out[i]);
      }
      return;
    }
    for_stretches(frame.pool, count, kGrain, [&](std::int64_t begin, std::int64_t end) {
      [[maybe_unused]] const FlushSubnormals flush;
      run(in.data(), out.data(), numbers, begin, end);
    });
  }};
}

}  // namespace intaglio::cpu
#endif
