#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cmath>
#include <limits>

#include "base/text.h"
#include "intaglio/memory.h"

namespace intaglio {
namespace {

/// The bytes in a unit such as "kb", "m" or "gib", or 0 if there is no such unit.
double bytes_in_unit(std::string_view unit) {
  if (unit.empty() || unit == "b" || unit == "bytes") return 1;
  const std::size_t power = std::string_view("kmgt").find(unit[0]);
  unit.remove_prefix(1);
  if (unit.ends_with('b')) unit.remove_suffix(1);
  if (power == std::string_view::npos || (!unit.empty() && unit != "i")) return 0;
  return std::pow(unit.empty() ? 1000 : 1024, power + 1);
}

}  // namespace

MemoryLimit::MemoryLimit(const std::string& size) {
  if (size == "auto") return;
  bytes_ = std::numeric_limits<std::int64_t>::max();
  if (size == "none") return;
  double number = 0;
  const char* end = size.data() + size.size();
  const auto [rest, error] = std::from_chars(size.data(), end, number);
  std::string unit(std::find_if(rest, end, [](char c) { return c != ' '; }), end);
  std::ranges::transform(unit, unit.begin(), [](unsigned char c) { return static_cast<char>(std::tolower(c)); });
  const double bytes = std::round(number * bytes_in_unit(unit));
  if (error != std::errc() || !std::isfinite(bytes) || bytes < 1) {
    fail<OptionError>(R"(memory_limit must be a positive size such as "2GB" or "512MiB", or "auto" or "none", not {})",
                      quote(size));
  }
  if (bytes < 0x1p63) bytes_ = static_cast<std::int64_t>(bytes);
}

std::string size_text(std::int64_t bytes) {
  constexpr std::array kUnits{"B", "kB", "MB", "GB", "TB", "PB", "EB"};
  auto size = static_cast<double>(bytes);
  std::size_t unit = 0;
  for (; size >= 999.5; ++unit) size /= 1000;
  return text("{:.3g} {}", size, kUnits[unit]);
}

}  // namespace intaglio
