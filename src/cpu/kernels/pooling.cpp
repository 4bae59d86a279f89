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

void pool(const PoolRow& arguments) {
  const PoolRow row = arguments;  // a copy cannot alias the taps, so it stays in registers
  for (std::int64_t pixel = 0; pixel < std::ssize(row.column_links); ++pixel) {
    const std::span<const PoolLink> columns = row.column_links[pixel];
    const std::int32_t first =
        row.row_links.empty() || columns.empty() ? row.last_tap : row.row_links[0].tap + columns[0].tap;
    for (std::int64_t channel = 0; channel < row.channels; channel += kLanes) {
      const std::int64_t count = row.channels - channel;
      Vector best = splat(-std::numeric_limits<float>::infinity());
      IntegerVector best_tap = hn::Set(Integers(), first);
      for (const PoolLink down : row.row_links) {
        for (const PoolLink across : columns) {
          const Vector value = load_first(row.from + down.offset + across.offset + channel, count);
          // The first of the greatest wins, and NaN is greater than all.
          const auto stays = hn::Or(hn::Le(value, best), hn::IsNaN(best));
          best = hn::IfThenElse(stays, best, value);
          best_tap =
              hn::IfThenElse(hn::RebindMask(Integers(), stays), best_tap, hn::Set(Integers(), down.tap + across.tap));
        }
      }
      store_first(best, row.to + (pixel * row.channels) + channel, count);
      store_taps(best_tap, row.taps + (pixel * row.channels) + channel, count);
    }
  }
}

/// Each pixel collects from the windows that cover it, so it is written once.
void gradient(const PoolRow& arguments) {
  const PoolRow row = arguments;
  for (std::int64_t pixel = 0; pixel < std::ssize(row.column_links); ++pixel) {
    const std::span<const PoolLink> columns = row.column_links[pixel];
    for (std::int64_t channel = 0; channel < row.channels; channel += kLanes) {
      const std::int64_t count = row.channels - channel;
      Vector total = splat(0);
      for (const PoolLink down : row.row_links) {
        for (const PoolLink across : columns) {
          const std::int64_t at = down.offset + across.offset + channel;
          const auto won = hn::Eq(load_taps(row.taps + at, count), hn::Set(Integers(), down.tap + across.tap));
          total = hn::Add(total, hn::IfThenElseZero(hn::RebindMask(Floats(), won), load_first(row.from + at, count)));
        }
      }
      store_first(total, row.to + (pixel * row.channels) + channel, count);
    }
  }
}

constexpr PoolingKernels kKernels{pool, gradient};

}  // namespace
}  // namespace intaglio::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
const intaglio::cpu::PoolingKernels& intaglio::cpu::pooling_kernels(Target target) {
  return INTAGLIO_FOR_TARGET(target, kKernels);
}
#endif
