// Include this first in a file of vector kernels. Highway then compiles that file once for each target.
// We use only its headers, so the choice among the targets is ours.
#pragma once

#define HWY_IS_DEBUG_BUILD 0  // its assertions would need the library
#ifdef __x86_64__
#define HWY_DISABLED_TARGETS (~(HWY_AVX3 | HWY_AVX2 | HWY_EMU128 | HWY_SCALAR))
#else
#define HWY_COMPILE_ONLY_STATIC
#endif
#include <hwy/detect_targets.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <limits>
#include <utility>

#include "cpu/target.h"

#if HWY_TARGETS & HWY_AVX3
#define INTAGLIO_AVX512(symbol) N_AVX3::symbol
#else
#define INTAGLIO_AVX512(symbol) HWY_STATIC_DISPATCH(symbol)
#endif
#if HWY_TARGETS & HWY_AVX2
#define INTAGLIO_AVX2(symbol) N_AVX2::symbol
#else
#define INTAGLIO_AVX2(symbol) HWY_STATIC_DISPATCH(symbol)
#endif

/// The version of `symbol` that was compiled for `target`.
// NOLINTBEGIN(bugprone-branch-clone): with one target, they are all the same
#define INTAGLIO_FOR_TARGET(target, symbol)             \
  ((target) == Target::Avx512 ? INTAGLIO_AVX512(symbol) \
   : (target) == Target::Avx2 ? INTAGLIO_AVX2(symbol)   \
                              : HWY_STATIC_DISPATCH(symbol))
// NOLINTEND(bugprone-branch-clone)
