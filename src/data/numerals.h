// Numbers as spreadsheets show them.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace intaglio {

struct Numeral {
  double value = 0;
  /// The exact value, if it is an integer.
  std::optional<std::int64_t> whole;
  /// A currency or "%", if there is one.
  std::string_view unit;
};

/// Reads the likes of 1.5e3, -1,234.5, (12), $5, 40% and TRUE. `decimal` is '.' or ',', and the other of the two may
/// group the thousands. NaN and the infinities are no numbers.
std::optional<Numeral> parse_numeral(std::string_view cell, char decimal);

/// Whether it is a number under either decimal mark.
bool is_numeral(std::string_view cell);

}  // namespace intaglio
