// The values of flags. One that cannot be read is an OptionError that names its flag.
#pragma once

#include <map>

#include "intaglio/tensor.h"

namespace intaglio::cli {

double parse_real(std::string_view flag, std::string_view value);
std::int64_t parse_integer(std::string_view flag, std::string_view value, std::int64_t least);
std::uint64_t parse_seed(std::string_view flag, std::string_view value);
Names split(std::string_view list, std::string_view separators = ",");

/// NAME:KEY=VALUE:KEY=VALUE, such as "cosine:warmup=100". Names and values may have colons of their own.
struct Choice {
  explicit Choice(std::string_view spelled);

  /// The settings as numbers, with true and false as 1 and 0, and "betas" as two.
  std::map<std::string, double, std::less<>> numbers(std::string_view flag) const;
  /// Removes a setting, and returns its value or "".
  std::string take(const std::string& key);

  std::string name;
  std::map<std::string, std::string> settings;
};

}  // namespace intaglio::cli
