// UTF-8 and the properties of characters. None of it depends on a locale.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace intaglio::unicode {

inline constexpr char32_t kLast = 0x10FFFF;
/// What a byte reads as that is not part of valid UTF-8.
inline constexpr char32_t kInvalid = kLast + 1;

struct Range {
  char32_t first, last;
};
using Ranges = std::vector<Range>;

/// Removes the first character from a text that is not empty.
char32_t take_character(std::string_view& text);

// Each character becomes one character, so "ß" has no upper case.
char32_t to_lower(char32_t character);
char32_t to_upper(char32_t character);
/// The one character that stands for all which differ from it only in case.
char32_t folded(char32_t character);
/// Changes each character of a text. Invalid bytes stay as they are.
std::string changed(std::string_view text, char32_t (*change)(char32_t));

/// The characters of a general category such as "Lu", or of a group of them such as "L". Empty for any other name.
Ranges category(std::string_view name);

}  // namespace intaglio::unicode
