#include "base/unicode.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <cstdint>
#include <span>

#include "base/unicode_tables.h"

namespace intaglio::unicode {
namespace {

int encoded_length(char32_t character) {
  return character < 0x80 ? 1 : character < 0x800 ? 2 : character < 0x10000 ? 3 : 4;
}

void append(std::string& text, char32_t character) {
  const int length = encoded_length(character);
  text += static_cast<char>(length == 1 ? character : (0xFF00U >> length) | (character >> (6 * (length - 1))));
  for (int i = length - 2; i >= 0; --i) text += static_cast<char>(0x80U | ((character >> (6 * i)) & 0x3FU));
}

char32_t shifted(char32_t character, std::span<const CaseRun> runs) {
  const auto code = static_cast<int>(character);
  const auto run = std::ranges::lower_bound(runs, code, {}, &CaseRun::last);
  return run != runs.end() && code >= run->first && (code - run->first) % run->step == 0 ? code + run->shift : code;
}

}  // namespace

char32_t take_character(std::string_view& text) {
  const auto lead = static_cast<std::uint8_t>(text[0]);
  text.remove_prefix(1);
  if (lead < 0x80) return lead;
  const int length = std::countl_one(lead);
  if (length < 2 || length > 4 || std::ssize(text) < length - 1) return kInvalid;
  char32_t character = lead & (0x7FU >> length);
  for (const char next : text.substr(0, length - 1)) {
    if ((next & 0xC0) != 0x80) return kInvalid;
    character = (character << 6U) | (next & 0x3F);
  }
  const bool is_surrogate = character >= 0xD800 && character <= 0xDFFF;
  if (encoded_length(character) != length || character > kLast || is_surrogate) return kInvalid;
  text.remove_prefix(length - 1);
  return character;
}

char32_t to_lower(char32_t character) { return shifted(character, kToLower); }
char32_t to_upper(char32_t character) { return shifted(character, kToUpper); }

char32_t folded(char32_t character) {
  const bool is_turkish_i = character == U'İ' || character == U'ı';
  return is_turkish_i ? character : to_lower(to_upper(character));
}

std::string changed(std::string_view text, char32_t (*change)(char32_t)) {
  std::string result;
  while (!text.empty()) {
    const char lead = text[0];
    if (const char32_t character = take_character(text); character == kInvalid) {
      result += lead;
    } else {
      append(result, change(character));
    }
  }
  return result;
}

Ranges category(std::string_view name) {
  Ranges ranges;
  char32_t first = 0;
  for (std::string_view rest = kCategories; !rest.empty() && !name.empty();) {
    std::uint32_t count = 0;
    const std::string_view present = rest.substr(0, 2);
    rest.remove_prefix(std::from_chars(&rest[2], rest.data() + rest.size(), count).ptr - rest.data());
    if (present.starts_with(name) && present != "Cn") ranges.push_back({first, first + count - 1});  // Cn: unassigned
    first += count;
  }
  return ranges;
}

}  // namespace intaglio::unicode
