#include "data/numerals.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <initializer_list>
#include <string>

#include "base/unicode.h"

namespace intaglio {
namespace {

using Marks = std::initializer_list<std::string_view>;

const Marks kMinusSigns = {"-", "\u2212", "\u2013"};
const Marks kUnits = {"%", "$", "€", "£", "¥"};
const Marks kSpaces = {" ", "\u00A0", "\u202F", "\u2009"};
const Marks kApostrophes = {"'", "\u2019"};

// These remove one of the marks from an end of the text, and return it.
std::string_view take_front(std::string_view& text, Marks marks) {
  const auto* mark = std::ranges::find_if(marks, [&](std::string_view each) { return text.starts_with(each); });
  if (mark == marks.end()) return {};
  text.remove_prefix(mark->size());
  return *mark;
}

std::string_view take_back(std::string_view& text, Marks marks) {
  const auto* mark = std::ranges::find_if(marks, [&](std::string_view each) { return text.ends_with(each); });
  if (mark == marks.end()) return {};
  text.remove_suffix(mark->size());
  return *mark;
}

bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }

std::string_view take_digits(std::string_view& text) {
  const std::string_view digits = text.substr(0, std::ranges::find_if_not(text, is_digit) - text.begin());
  text.remove_prefix(digits.size());
  return digits;
}

/// Appends an unsigned number as C spells it. Groups have three digits, or as in India two before the last one.
bool append_plain(std::string& plain, std::string_view text, char decimal) {
  const std::string_view first = take_digits(text);
  plain += first;
  std::size_t group = 0;
  while (!text.empty() && text[0] != decimal && text[0] != 'e' && text[0] != 'E') {
    if (first.empty() || first.size() > 3 || first[0] == '0') return false;
    if (take_front(text, {".", ","}).empty() && take_front(text, kSpaces).empty() &&
        take_front(text, kApostrophes).empty()) {
      return false;
    }
    const std::string_view digits = take_digits(text);
    if (digits.size() < std::max<std::size_t>(group, 2) || digits.size() > 3) return false;
    group = digits.size();
    plain += digits;
  }
  if (text.starts_with(decimal)) {
    text.remove_prefix(1);
    plain.append(".").append(take_digits(text));
  }
  plain += text;
  return group == 0 || (group == 3 && text.empty());
}

/// Removes the sign and the unit, in whichever order they stand. Returns the number of minus signs.
int take_decoration(std::string_view& cell, std::string_view& unit) {
  int minus = 0;
  const auto take_minus = [&](const auto& take) { minus += take(cell, kMinusSigns).empty() ? 0 : 1; };
  const auto take_unit = [&](const auto& take) {
    if (unit.empty()) unit = take(cell, kUnits);
    take(cell, kSpaces);
  };
  take_unit(take_front);
  if (cell.starts_with('(') && cell.ends_with(')')) {
    cell = cell.substr(1, cell.size() - 2);
    ++minus;
  }
  if (take_front(cell, {"+"}).empty()) take_minus(take_front);
  take_unit(take_front);
  take_unit(take_back);
  take_minus(take_back);
  return minus;
}

}  // namespace

std::optional<Numeral> parse_numeral(std::string_view cell, char decimal) {
  if (cell.empty()) return std::nullopt;
  Numeral numeral;
  int minus = 0;
  if (!is_digit(cell.front()) || !is_digit(cell.back())) {
    const std::string word = cell.size() <= 5 && cell[0] >= 'F' ? unicode::changed(cell, unicode::to_lower) : "";
    if (word == "true") return Numeral{1, 1};
    if (word == "false") return Numeral{0, 0};
    minus = take_decoration(cell, numeral.unit);
  }
  std::string plain(minus, '-');
  if (!append_plain(plain, cell, decimal)) return std::nullopt;
  const auto reads_as = [&](auto& number) {
    const auto [end, error] = std::from_chars(plain.data(), plain.data() + plain.size(), number);
    return error == std::errc{} && end == plain.data() + plain.size();
  };
  if (!reads_as(numeral.value)) return std::nullopt;
  if (numeral.unit == "%") numeral.value /= 100;
  if (std::int64_t whole = 0; numeral.unit != "%" && reads_as(whole)) {
    numeral.whole = whole;
  } else if (std::abs(numeral.value) <= 0x1p53 && numeral.value == std::floor(numeral.value)) {
    numeral.whole = static_cast<std::int64_t>(numeral.value);
  }
  return numeral;
}

bool is_numeral(std::string_view cell) { return parse_numeral(cell, '.') || parse_numeral(cell, ','); }

}  // namespace intaglio
