// clang-format off
#include "cpu/kernels/highway.h"
#include "cpu/kernels/product.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/product.cpp"
#include <hwy/foreach_target.h>
#include "cpu/kernels/math-inl.h"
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
  const float* bias = block.epilogue.bias;
  const float* addend = block.epilogue.addend;
  std::array<Vector, kVectors> starts;
#pragma GCC unroll 4
  for (int j = 0; j < kVectors; ++j) {
    starts[j] = bias ? load_first(bias + (j * kLanes), j + 1 < kVectors ? kLanes : tail) : splat(0);
  }
  std::array<const float*, kRows> a;
  std::array<std::array<Vector, kVectors>, kRows> sums;
#pragma GCC unroll 8
  for (int i = 0; i < kRows; ++i) {
    a[i] = block.a + block.a_rows[first_row + i];
    asm("" : "+r"(a[i]));  // or the compiler takes the sum apart again, and redoes it at every step of the depth
#pragma GCC unroll 4
    for (int j = 0; j < kVectors; ++j) {
      sums[i][j] = starts[j];
      if (j * kLanes % kLine != 0) continue;
      __builtin_prefetch(block.c + block.c_rows[first_row + i] + (j * kLanes), 1);
      __builtin_prefetch(block.c + block.c_rows[first_row + i] + (j * kLanes) + block.next_c, 1, 2);
      if (addend && addend != block.c) __builtin_prefetch(addend + block.c_rows[first_row + i] + (j * kLanes));
    }
  }

  const float* b = block.b;
  const std::int64_t b_stride = block.b_stride;
  // Each tile fetches one line of each row of the next block. With none, it fetches what it is about to read.
  const std::int64_t line = first_row / most_rows(kVectors) * kLine;
  const std::int64_t ahead = block.next_b && line < b_stride ? block.next_b - b + line : 0;
#pragma GCC unroll 2
  for (const std::int64_t k : block.a_depth) {
    std::array<Vector, kVectors> b_row;
#pragma GCC unroll 4
    for (int j = 0; j < kVectors; ++j) b_row[j] = load(b + (j * kLanes));
    __builtin_prefetch(b + ahead, 0, 2);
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

  const Epilogue bounds = block.epilogue;
  const bool clamps = bounds.clamps();
  float* c = block.c;
  const std::int64_t* c_rows = block.c_rows + first_row;
#pragma GCC unroll 8
  for (int i = 0; i < kRows; ++i) {
    const std::int64_t row = c_rows[i];
#pragma GCC unroll 4
    for (int j = 0; j < kVectors && addend; ++j) {
      sums[i][j] = hn::Add(sums[i][j], load_first(addend + row + (j * kLanes), j + 1 < kVectors ? kLanes : tail));
    }
#pragma GCC unroll 4
    for (int j = 0; j < kVectors && clamps; ++j) {
      sums[i][j] = math::at_most(math::at_least(sums[i][j], bounds.low), bounds.high);
    }
#pragma GCC unroll 4
    for (int j = 0; j < kVectors; ++j) {
      store_first(sums[i][j], c + row + (j * kLanes), j + 1 < kVectors ? kLanes : tail);
    }
  }
}

/// The tallest tiles first, and then lower ones for the rows that are left.
template <Mode kMode, int kVectors, int kRows = most_rows(kVectors)>
HWY_NOINLINE void multiply_rows(const ProductBlock& block, std::int64_t row = 0) {
  // Two tiles of 4 rows are faster than one of 6 and one of 2.
  for (; row + kRows <= std::ssize(block.a_rows) && (kRows != 6 || row + 8 != std::ssize(block.a_rows)); row += kRows) {
    multiply_tile<kMode, kRows, kVectors>(block, row);
  }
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
  rest.epilogue = block.epilogue.from(whole.columns, whole.columns);
  rest.columns -= whole.columns;
  multiply_panel<Mode::ChannelwiseTail, 1>(rest);
}

bool is_run(Offsets offsets) {
  return std::ranges::adjacent_find(offsets, [](std::int64_t a, std::int64_t b) { return b != a + 1; }) ==
         offsets.end();
}

#if HWY_TARGET != HWY_SCALAR
/// Four floats from every fourth of the columns, side by side.
template <class Tag>
HWY_INLINE hn::Vec<Tag> load_fours(Tag tag, const float* from, const std::int64_t* columns) {
  if constexpr (hn::MaxLanes(Tag()) == 4) {
    return hn::LoadU(tag, from + columns[0]);
  } else {
    const hn::Half<Tag> half;
    return hn::Combine(tag, load_fours(half, from, columns + hn::MaxLanes(half)), load_fours(half, from, columns));
  }
}
#endif

/// panel[k * stride + j] = from[columns[j] + k], for a vector of columns and a depth that is a multiple of 4.
HWY_INLINE void turn_columns(const float* from, const std::int64_t* offsets, std::int64_t depth, float* panel,
                             std::int64_t stride) {
#if HWY_TARGET == HWY_SCALAR
  for (std::int64_t k = 0; k < depth; ++k) panel[k * stride] = from[offsets[0] + k];
#else
  const Floats all;
  std::array<std::int64_t, kLanes> columns;
  std::copy_n(offsets, kLanes, columns.begin());
  for (std::int64_t k = 0; k < depth; k += 4, from += 4, panel += 4 * stride) {
#pragma GCC unroll 4
    for (std::int64_t j = 0; j < kLanes; j += 4) __builtin_prefetch(from + columns[j + (k / 4 % 4)] + (4 * kLine));
    const Vector first = load_fours(all, from, columns.data());
    const Vector second = load_fours(all, from, &columns[1]);
    const Vector third = load_fours(all, from, &columns[2]);
    const Vector fourth = load_fours(all, from, &columns[3]);
    const Vector even_low = hn::InterleaveLower(all, first, third);
    const Vector odd_low = hn::InterleaveLower(all, second, fourth);
    const Vector even_high = hn::InterleaveUpper(all, first, third);
    const Vector odd_high = hn::InterleaveUpper(all, second, fourth);
    store(hn::InterleaveLower(all, even_low, odd_low), panel);
    store(hn::InterleaveUpper(all, even_low, odd_low), panel + stride);
    store(hn::InterleaveLower(all, even_high, odd_high), panel + (2 * stride));
    store(hn::InterleaveUpper(all, even_high, odd_high), panel + (3 * stride));
  }
#endif
}

/// Fills the first `filled` columns of the panel.
void pack_stretch(const float* b, Offsets depth, Offsets columns, float* panel, std::int64_t stride,
                  std::int64_t filled) {
  const std::int64_t width = std::ssize(columns);
  if (is_run(columns)) {
    for (std::int64_t k = 0; k < std::ssize(depth); ++k, panel += stride) {
      const float* ahead = b + depth[std::min(k + kRowsAhead, std::ssize(depth) - 1)] + columns[0];
      for (std::int64_t j = 0; j < width; j += kLine) __builtin_prefetch(ahead + j);
      for (std::int64_t j = 0; j < filled; j += kLanes) {
        store(j < width ? load_first(b + depth[k] + columns[0] + j, width - j) : splat(0), panel + j);
      }
    }
    return;
  }
  // A few long runs, such as the rows of an image's patch.
  if (width > kLine && stride % kLine == 0 && is_run(columns.first(kLine))) {
    for (std::int64_t j = 0; j < width; j += kLine) {
      pack_stretch(b, depth, columns.subspan(j, std::min(kLine, width - j)), panel + j, stride, kLine);
    }
    return;
  }
  for (std::int64_t k = 0; width < filled && k < std::ssize(depth); ++k) {
    for (std::int64_t j = width / kLanes * kLanes; j < filled; j += kLanes) store(splat(0), panel + (k * stride) + j);
  }
  const std::int64_t turned = is_run(depth) ? std::ssize(depth) / 4 * 4 : 0;
  // A vector of columns at a time: that many are few enough for the processor to follow.
  for (std::int64_t first = 0; first < width; first += kLanes) {
    const Offsets group = columns.subspan(first, std::min(kLanes, width - first));
    const bool is_full = std::ssize(group) == kLanes && turned > 0;
    if (is_full) turn_columns(b + depth[0], group.data(), turned, panel + first, stride);
    for (std::int64_t k = is_full ? turned : 0; k < std::ssize(depth); ++k) {
      for (std::int64_t j = 0; j < std::ssize(group); ++j) panel[(k * stride) + first + j] = b[depth[k] + group[j]];
    }
  }
}

void pack(const float* b, Offsets depth, Offsets columns, float* panel, std::int64_t stride) {
  pack_stretch(b, depth, columns, panel, stride, stride);
}

void transpose(const float* from, std::int64_t from_stride, std::int64_t rows, std::int64_t columns, float* to,
               std::int64_t to_stride) {
  for (std::int64_t j = 0; j < columns; j += 4) {
    std::int64_t i = 0;
    for (; j + 4 <= columns && i + 4 <= rows; i += 4) {
      const float* source = from + (i * from_stride) + j;
      float* target = to + (j * to_stride) + i;
      transpose_4x4({source, source + from_stride, source + (2 * from_stride), source + (3 * from_stride)},
                    {target, target + to_stride, target + (2 * to_stride), target + (3 * to_stride)});
    }
    for (; i < rows; ++i) {
      for (std::int64_t k = j; k < std::min(j + 4, columns); ++k) to[(k * to_stride) + i] = from[(i * from_stride) + k];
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
    kLanes, kPanelVectors* kLanes, multiply_panel<Mode::Broadcast>, multiply_channelwise, pack, transpose, add_parts};

}  // namespace
}  // namespace intaglio::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
const intaglio::cpu::ProductKernels& intaglio::cpu::product_kernels(Target target) {
  return INTAGLIO_FOR_TARGET(target, kKernels);
}
#endif
