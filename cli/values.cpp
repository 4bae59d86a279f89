#include "values.h"

#include <charconv>
#include <cmath>

#include "base/text.h"

namespace intaglio::cli {
namespace {

template <class Number>
bool reads_as(std::string_view value, Number& number) {
  const auto [end, error] = std::from_chars(value.begin() + (value.starts_with('+') ? 1 : 0), value.end(), number);
  return error == std::errc{} && end == value.end();
}

/// The place of the next colon or comma that is followed by KEY=, or the end.
std::size_t next_setting(std::string_view spelled) {
  for (std::size_t at = 0; (at = spelled.find_first_of(":,", at)) != std::string_view::npos; ++at) {
    const std::size_t end = spelled.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_-", at + 1);
    if (end != std::string_view::npos && end > at + 1 && spelled[end] == '=') return at;
  }
  return spelled.size();
}

}  // namespace

double parse_real(std::string_view flag, std::string_view value) {
  double number = 0;
  if (!reads_as(value, number) || !std::isfinite(number)) fail<OptionError>("{}: {} is no number", flag, quote(value));
  return number;
}

std::int64_t parse_integer(std::string_view flag, std::string_view value, std::int64_t least) {
  std::int64_t number = 0;
  if (!reads_as(value, number) || number < least) {
    fail<OptionError>("{} takes a whole number of at least {}, not {}", flag, least, quote(value));
  }
  return number;
}

std::uint64_t parse_seed(std::string_view flag, std::string_view value) {
  std::uint64_t seed = 0;
  if (!reads_as(value, seed)) {
    fail<OptionError>("{} takes a whole number from 0 to 2^64 - 1, not {}", flag, quote(value));
  }
  return seed;
}

Names split(std::string_view list, std::string_view separators) {
  Names parts;
  for (std::size_t at = 0; at <= list.size(); at += parts.back().size() + 1) {
    parts.emplace_back(list.substr(at, list.find_first_of(separators, at) - at));
  }
  return parts;
}

Choice::Choice(std::string_view spelled) : name(spelled.substr(0, next_setting(spelled))) {
  for (spelled.remove_prefix(name.size()); !spelled.empty();) {
    std::string key(spelled.substr(1, spelled.find('=') - 1));
    spelled.remove_prefix(key.size() + 2);
    std::ranges::replace(key, '-', '_');
    settings[key] = spelled.substr(0, next_setting(spelled));
    spelled.remove_prefix(settings[key].size());
  }
}

std::map<std::string, double, std::less<>> Choice::numbers(std::string_view flag) const {
  std::map<std::string, double, std::less<>> result;
  for (const auto& [key, value] : settings) {
    const std::string place = text("{}: {}", flag, key);
    if (key != "betas") {
      result[key] = value == "true" ? 1 : value == "false" ? 0 : parse_real(place, value);
      continue;
    }
    const Names betas = split(value);
    if (betas.size() != 2) fail<OptionError>("{} takes two numbers, such as 0.9,0.999", place);
    result["beta1"] = parse_real(place, betas[0]);
    result["beta2"] = parse_real(place, betas[1]);
  }
  return result;
}

std::string Choice::take(const std::string& key) {
  const auto setting = settings.extract(key);
  return setting ? setting.mapped() : "";
}

}  // namespace intaglio::cli
