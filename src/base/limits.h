// Limits on what is accepted, set well above real models. docs/models.md lists them.
#pragma once

#include <cstddef>
#include <cstdint>

namespace intaglio::limits {

inline constexpr std::size_t kRank = 32;
/// Elements in one tensor. It leaves room to count their bytes, and to add such counts, in 64 bits.
inline constexpr std::int64_t kElements = std::int64_t{1} << 40;
/// Messages within messages, in an ONNX file.
inline constexpr int kNesting = 100;
/// Elements in a constant that the compiler computes by itself, such as a table of indices.
inline constexpr std::int64_t kTableElements = std::int64_t{1} << 27;
/// Nodes in a graph, once functions are expanded and loops unrolled.
inline constexpr std::size_t kNodes = std::size_t{1} << 20;
inline constexpr int kThreads = 1024;

}  // namespace intaglio::limits
