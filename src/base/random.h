#pragma once

#include <cstdint>

namespace intaglio {

/// The `counter`-th output of SplitMix64 seeded with `key`. Any output can be had without those before it,
/// so random values depend on neither the threads nor the order of the work.
constexpr std::uint64_t random_bits(std::uint64_t key, std::uint64_t counter) {
  std::uint64_t bits = key + ((counter + 1) * 0x9E3779B97F4A7C15U);
  bits = (bits ^ (bits >> 30U)) * 0xBF58476D1CE4E5B9U;
  bits = (bits ^ (bits >> 27U)) * 0x94D049BB133111EBU;
  return bits ^ (bits >> 31U);
}

/// Uniform in [0, 1).
constexpr float random_unit(std::uint64_t key, std::uint64_t counter) {
  return static_cast<float>(static_cast<std::int32_t>(random_bits(key, counter) >> 40U)) * 0x1p-24F;
}

}  // namespace intaglio
