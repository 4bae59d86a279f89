// clang-format off
#include "cpu/kernels/highway.h"
#include "cpu/kernels/pooling.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/pooling.cpp"
#include <hwy/foreach_target.h>
#include "cpu/kernels/vector-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace intaglio::cpu::HWY_NAMESPACE {
namespace {

using TapBytes = hn::Rebind<std::uint8_t, Floats>;

HWY_INLINE IntegerVector load_taps(const std::uint8_t* from, std::int64_t count) {
  std::array<std::uint8_t, kLanes> lanes{};
  if (count < kLanes) from = static_cast<const std::uint8_t*>(std::memcpy(lanes.data(), from, count));
  return hn::PromoteTo(Integers(), hn::LoadU(TapBytes(), from));
}

HWY_INLINE void store_taps(IntegerVector taps, std::uint8_t* to, std::int64_t count) {
  std::array<std::uint8_t, kLanes> lanes{};
  hn::StoreU(hn::DemoteTo(TapBytes(), taps), TapBytes(), count < kLanes ? lanes.data() : to);
  if (count < kLanes) std::memcpy(to, lanes.data(), count);
}

/// Calls `work.run<kVectors>(pixel, channel, lanes)` for all of a row, on as many whole vectors at a time as
/// there are, so that they share the walk over the links. `lanes` is for a last, partial vector.
template <class Work>
HWY_INLINE void for_channels(const PoolRow& row, const Work& work) {
  for (std::int64_t pixel = 0; pixel < std::ssize(row.column_links); ++pixel) {
    std::int64_t channel = 0;
    for (; channel + (4 * kLanes) <= row.channels; channel += 4 * kLanes) work.template run<4>(pixel, channel, kLanes);
    for (; channel + (2 * kLanes) <= row.channels; channel += 2 * kLanes) work.template run<2>(pixel, channel, kLanes);
    for (; channel < row.channels; channel += kLanes) work.template run<1>(pixel, channel, row.channels - channel);
  }
}

/// The row is a copy, which cannot alias the taps and so stays in registers.
struct Pool {
  PoolRow row;

  template <int kVectors>
  HWY_INLINE void run(std::int64_t pixel, std::int64_t channel, std::int64_t lanes) const {
    const std::span<const PoolLink> columns = row.column_links[pixel];
    const bool is_padding = row.row_links.empty() || columns.empty();
    std::array<Vector, kVectors> best;
    std::array<IntegerVector, kVectors> best_tap;
    for (int i = 0; i < kVectors; ++i) {
      best[i] = splat(-std::numeric_limits<float>::infinity());
      best_tap[i] = hn::Set(Integers(), is_padding ? row.last_tap : row.row_links[0].tap + columns[0].tap);
    }
    for (const PoolLink down : row.row_links) {
      for (const PoolLink across : columns) {
        const IntegerVector tap = hn::Set(Integers(), down.tap + across.tap);
        for (int i = 0; i < kVectors; ++i) {
          const float* from = row.from + down.offset + across.offset + channel + (i * kLanes);
          __builtin_prefetch(from + kAhead);
          const Vector value = load_first(from, lanes);
          // The first of the greatest wins, and NaN is greater than all.
          const auto stays = hn::Or(hn::Le(value, best[i]), hn::IsNaN(best[i]));
          best[i] = hn::IfThenElse(stays, best[i], value);
          best_tap[i] = hn::IfThenElse(hn::RebindMask(Integers(), stays), best_tap[i], tap);
        }
      }
    }
    for (int i = 0; i < kVectors; ++i) {
      const std::int64_t at = (pixel * row.channels) + channel + (i * kLanes);
      store_first(best[i], row.to + at, lanes);
      store_taps(best_tap[i], row.taps + at, lanes);
    }
  }
};

/// Each pixel collects from the windows that cover it, so it is written once.
struct Gradient {
  PoolRow row;

  template <int kVectors>
  HWY_INLINE void run(std::int64_t pixel, std::int64_t channel, std::int64_t lanes) const {
    std::array<Vector, kVectors> total;
    for (int i = 0; i < kVectors; ++i) total[i] = splat(0);
    for (const PoolLink down : row.row_links) {
      for (const PoolLink across : row.column_links[pixel]) {
        const IntegerVector tap = hn::Set(Integers(), down.tap + across.tap);
        for (int i = 0; i < kVectors; ++i) {
          const std::int64_t at = down.offset + across.offset + channel + (i * kLanes);
          const auto won = hn::RebindMask(Floats(), hn::Eq(load_taps(row.taps + at, lanes), tap));
          total[i] = hn::Add(total[i], hn::IfThenElseZero(won, load_first(row.from + at, lanes)));
        }
      }
    }
    for (int i = 0; i < kVectors; ++i) {
      float* to = row.to + (pixel * row.channels) + channel + (i * kLanes);
      __builtin_prefetch(to + kAhead, 1);
      store_first(total[i], to, lanes);
    }
  }
};

void pool(const PoolRow& row) { for_channels(row, Pool{row}); }
void gradient(const PoolRow& row) { for_channels(row, Gradient{row}); }

constexpr PoolingKernels kKernels{pool, gradient};

}  // namespace
}  // namespace intaglio::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
const intaglio::cpu::PoolingKernels& intaglio::cpu::pooling_kernels(Target target) {
  return INTAGLIO_FOR_TARGET(target, kKernels);
}
#endif
