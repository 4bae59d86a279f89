// clang-format off
#include "cpu/kernels/highway.h"
#include "cpu/kernels/product.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/product.cpp"
#include <hwy/foreach_target.h>
#include "cpu/kernels/vector-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace intaglio::cpu::HWY_NAMESPACE {
namespace {

constexpr int kRegisters = HWY_TARGET == HWY_AVX3 || HWY_ARCH_ARM_A64 ? 32 : 16;
constexpr int kPanelVectors = kRegisters / 8;

/// As many rows as the registers hold, beside a row of B and one value of A. More than 8 run out of pointers.
constexpr int most_rows(int vectors) { return std::min(8, (kRegisters - vectors - 1) / vectors); }

/// Floats in a cache line.
constexpr std::int64_t kLine = 16;
constexpr std::int64_t kRowsAhead = 8;

enum class Mode : std::uint8_t { Broadcast, Channelwise, ChannelwiseTail };

template <Mode kMode, int kRows, int kVectors>
HWY_INLINE void multiply_tile(const ProductBlock& block, std::int64_t first_row) {
  const std::int64_t tail = block.columns - ((kVectors - 1) * kLanes);
  std::array<const float*, kRows> a;
  std::array<std::array<Vector, kVectors>, kRows> sums;
#pragma GCC unroll 8
  for (int i = 0; i < kRows; ++i) {
    a[i] = block.a + block.a_rows[first_row + i];
    asm("" : "+r"(a[i]));  // or the compiler takes the sum apart again, and redoes it at every step of the depth
#pragma GCC unroll 4
    for (int j = 0; j < kVectors; ++j) {
      sums[i][j] = splat(0);
      if (j * kLanes % kLine == 0) __builtin_prefetch(block.c + block.c_rows[first_row + i] + (j * kLanes), 1);
    }
  }

  const float* b = block.b;
  const std::int64_t b_stride = block.b_stride;
#pragma GCC unroll 2
  for (const std::int64_t k : block.a_depth) {
    std::array<Vector, kVectors> b_row;
#pragma GCC unroll 4
    for (int j = 0; j < kVectors; ++j) b_row[j] = load(b + (j * kLanes));
    b += b_stride;
#pragma GCC unroll 8
    for (int i = 0; i < kRows; ++i) {
#pragma GCC unroll 4
      for (int j = 0; j < kVectors; ++j) {
        const Vector factor = kMode == Mode::Broadcast     ? splat(a[i][k])
                              : kMode == Mode::Channelwise ? load(a[i] + k + (j * kLanes))
                                                           : load_first(a[i] + k, tail);
        sums[i][j] = hn::MulAdd(factor, b_row[j], sums[i][j]);
      }
    }
  }

  const bool accumulates = block.accumulates;
#pragma GCC unroll 8
  for (int i = 0; i < kRows; ++i) {
    float* c = block.c + block.c_rows[first_row + i];
#pragma GCC unroll 4
    for (int j = 0; j < kVectors; ++j) {
      const std::int64_t count = j + 1 < kVectors ? kLanes : tail;
      if (accumulates) sums[i][j] = hn::Add(sums[i][j], load_first(c + (j * kLanes), count));
      store_first(sums[i][j], c + (j * kLanes), count);
    }
  }
}

/// The tallest tiles first, and then lower ones for the rows that are left.
template <Mode kMode, int kVectors, int kRows = most_rows(kVectors)>
HWY_NOINLINE void multiply_rows(const ProductBlock& block, std::int64_t row = 0) {
  for (; row + kRows <= std::ssize(block.a_rows); row += kRows) multiply_tile<kMode, kRows, kVectors>(block, row);
  if constexpr (kRows > 1) {
    if (row < std::ssize(block.a_rows)) multiply_rows<kMode, kVectors, (kRows > 4 ? 4 : kRows / 2)>(block, row);
  }
}

template <Mode kMode, int kVectors = kPanelVectors>
void multiply_panel(const ProductBlock& block) {
  if (block.columns > (kVectors - 1) * kLanes) return multiply_rows<kMode, kVectors>(block);
  if constexpr (kVectors > 1) multiply_panel<kMode, kVectors - 1>(block);
}

void multiply_channelwise(const ProductBlock& block) {
  ProductBlock whole = block;
  whole.columns -= block.columns % kLanes;
  multiply_panel<Mode::Channelwise>(whole);
  ProductBlock rest = block;
  rest.a += whole.columns;
  rest.b += whole.columns;
  rest.c += whole.columns;
  rest.columns -= whole.columns;
  multiply_panel<Mode::ChannelwiseTail, 1>(rest);
}

bool is_run(Offsets offsets) {
  return std::ranges::adjacent_find(offsets, [](std::int64_t a, std::int64_t b) { return b != a + 1; }) ==
         offsets.end();
}

void pack(const float* b, Offsets depth, Offsets columns, float* panel, std::int64_t stride) {
  const std::int64_t width = std::ssize(columns);
  if (is_run(columns)) {
    for (std::int64_t k = 0; k < std::ssize(depth); ++k, panel += stride) {
      const float* ahead = b + depth[std::min(k + kRowsAhead, std::ssize(depth) - 1)] + columns[0];
      for (std::int64_t j = 0; j < width; j += kLine) __builtin_prefetch(ahead + j);
      for (std::int64_t j = 0; j < stride; j += kLanes) {
        store(load_first(b + depth[k] + columns[0] + j, width - j), panel + j);
      }
    }
    return;
  }
  for (std::int64_t k = 0; width < stride && k < std::ssize(depth); ++k) {
    store(splat(0), panel + ((k + 1) * stride) - kLanes);
  }
  const std::int64_t turned = is_run(depth) ? std::ssize(depth) / 4 * 4 : 0;
  // A line of the panel's rows at a time: that many columns are few enough for the processor to follow.
  for (std::int64_t first = 0; first < width; first += kLine) {
    const Offsets group = columns.subspan(first, std::min(kLine, width - first));
    const std::int64_t fours = std::ssize(group) / 4 * 4;
    for (std::int64_t k = 0; k < turned; k += 4) {
      const float* from = b + depth[0] + k;
      for (std::int64_t j = 0; j < fours; j += 4) {
        float* to = panel + (k * stride) + first + j;
        __builtin_prefetch(from + group[j + (k / 4 % 4)] + (4 * kLine));
        transpose_4x4({from + group[j], from + group[j + 1], from + group[j + 2], from + group[j + 3]},
                      {to, to + stride, to + (2 * stride), to + (3 * stride)});
      }
    }
    for (std::int64_t k = fours == std::ssize(group) ? turned : 0; k < std::ssize(depth); ++k) {
      for (std::int64_t j = k < turned ? fours : 0; j < std::ssize(group); ++j) {
        panel[(k * stride) + first + j] = b[depth[k] + group[j]];
      }
    }
  }
}

void add_parts(const float* parts, std::int64_t count, std::int64_t stride, float* sums, std::int64_t size) {
  for (std::int64_t i = 0; i < size; i += kLanes) {
    Vector sum = load_first(sums + i, size - i);
    for (std::int64_t part = 0; part < count; ++part) {
      sum = hn::Add(sum, load_first(parts + (part * stride) + i, size - i));
    }
    store_first(sum, sums + i, size - i);
  }
}

constexpr ProductKernels kKernels{
    kLanes, kPanelVectors* kLanes, multiply_panel<Mode::Broadcast>, multiply_channelwise, pack, add_parts};

}  // namespace
}  // namespace intaglio::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
const intaglio::cpu::ProductKernels& intaglio::cpu::product_kernels(Target target) {
  return INTAGLIO_FOR_TARGET(target, kKernels);
}
#endif
