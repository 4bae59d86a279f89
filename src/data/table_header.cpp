#include "data/table_header.h"

#include <algorithm>
#include <set>
#include <tuple>
#include <utility>

#include "base/unicode.h"
#include "data/numerals.h"

namespace intaglio {
namespace {

constexpr std::size_t kRowsSearched = 200;

/// The first rows that are not empty, and what the lower half of them says about the table.
struct Survey {
  explicit Survey(const Sheet& rows) {
    for (std::size_t row = 0; row < rows.size() && filled.size() < kRowsSearched; ++row) {
      if (filled_cells(rows[row]) > 0) filled.push_back(row);
    }
    std::vector<int> numbers;
    std::vector<int> words;
    const auto lower_half = std::span(filled).subspan(filled.size() / 2);
    for (const std::size_t row : lower_half) {
      numbers.resize(std::max(numbers.size(), rows[row].size()));
      words.resize(numbers.size());
      for (std::size_t column = 0; column < rows[row].size(); ++column) {
        if (!rows[row][column].empty()) ++(is_numeral(rows[row][column]) ? numbers : words)[column];
      }
    }
    for (std::size_t column = 0; column < numbers.size(); ++column) {
      if (2 * (numbers[column] + words[column]) <= std::ssize(lower_half)) continue;
      ++width;
      if (numbers[column] >= words[column]) numeric.push_back(column);
    }
  }

  bool is_wide(Cells row) const { return row.size() >= width && 2 * filled_cells(row) > width; }

  /// It may have a faulty cell, which must be reported and not passed over as a title.
  bool looks_like_data(Cells row) const {
    const auto has_number = [&](std::size_t column) { return column < row.size() && is_numeral(row[column]); };
    const auto count = std::ranges::count_if(numeric, has_number);
    return count > 0 && 2 * count >= std::ssize(numeric) && row.size() >= width;
  }

  std::vector<std::size_t> filled;
  std::vector<std::size_t> numeric;
  /// The columns that most rows fill.
  std::size_t width = 0;
};

/// pandas names columns 0, 1, 2, ... if they have no names.
bool counts_columns(Cells row) {
  std::size_t next = 0;
  for (const std::string_view cell : row) {
    if (is_numeral(cell) && cell != std::to_string(next++)) return false;
  }
  return next >= 3;
}

std::optional<std::size_t> row_with_names(const Sheet& rows, const Survey& survey, const Names& expected) {
  std::set<std::string> names;
  for (const std::string& name : expected) {
    if (!is_numeral(name) && !letters_of(name).empty()) names.insert(letters_of(name));
  }
  const auto is_expected = [&](std::string_view cell) { return names.contains(letters_of(cell)); };
  std::optional<std::size_t> found;
  std::tuple<bool, std::int64_t, std::size_t> best;
  bool is_below_data = false;
  for (const std::size_t row : survey.filled) {
    // A header may have numbers, such as years. But further down, such a row has a label that is spelled like a name.
    const bool is_data = survey.looks_like_data(rows[row]);
    if ((is_data && std::exchange(is_below_data, true)) || !survey.is_wide(rows[row])) continue;
    const auto count = std::ranges::count_if(rows[row], is_expected);
    const std::tuple score{!is_data, count, filled_cells(rows[row])};
    if (count == 0 || score <= best) continue;
    best = score;
    found = row;
  }
  return found;
}

/// The fullest row above the data. Of several, an empty row sets a title apart, and otherwise it is the first.
std::optional<std::size_t> fullest_row(const Sheet& rows, const Survey& survey, std::size_t first_data) {
  std::optional<std::size_t> found;
  std::size_t best = 0;
  for (const std::size_t row : survey.filled) {
    if (row >= first_data || !survey.is_wide(rows[row])) continue;
    const bool has_index = rows[row][0].empty();  // which pandas and R leave without a name
    const std::size_t fullness = std::min(filled_cells(rows[row]) + (has_index ? 1 : 0), survey.width);
    const bool is_set_apart = !survey.numeric.empty() && row > 0 && filled_cells(rows[row - 1]) == 0;
    if (fullness > best || (fullness == best && is_set_apart)) found = row;
    best = std::max(best, fullness);
  }
  return found;
}

/// A small Latin letter with an accent as macOS stores it, in two characters. Any other gives nothing.
std::string with_accent_apart(char32_t letter) {
  struct Accent {
    std::string_view mark, bare;
    std::u32string_view accented;
  };
  static constexpr Accent kAccents[] = {{"\u0300", "aeiou", U"àèìòù"},
                                        {"\u0301", "aceilnorsuyz", U"áćéíĺńóŕśúýź"},
                                        {"\u0302", "aceghijosuwy", U"âĉêĝĥîĵôŝûŵŷ"},
                                        {"\u0303", "ainou", U"ãĩñõũ"},
                                        {"\u0304", "aeiou", U"āēīōū"},
                                        {"\u0306", "aegiou", U"ăĕğĭŏŭ"},
                                        {"\u0307", "cegz", U"ċėġż"},
                                        {"\u0308", "aeiouy", U"äëïöüÿ"},
                                        {"\u030A", "au", U"åů"},
                                        {"\u030B", "ou", U"őű"},
                                        {"\u030C", "cdelnrstz", U"čďěľňřšťž"},
                                        {"\u0327", "cgklnrst", U"çģķļņŗşţ"},
                                        {"\u0328", "aeiu", U"ąęįų"}};
  for (const auto& [mark, bare, accented] : kAccents) {
    if (const std::size_t at = accented.find(letter); at != std::u32string_view::npos) {
      return bare[at] + std::string(mark);
    }
  }
  return {};
}

}  // namespace

TableStart find_start(const Sheet& rows, const Names& expected) {
  const Survey survey(rows);
  const auto data =
      std::ranges::find_if(survey.filled, [&](std::size_t row) { return survey.looks_like_data(rows[row]); });
  const std::size_t first_data = data == survey.filled.end() ? rows.size() : *data;
  const std::optional<std::size_t> fullest = fullest_row(rows, survey, first_data);
  std::optional<std::size_t> header = row_with_names(rows, survey, expected);
  if (!header || (header == first_data && fullest && !counts_columns(rows[first_data]) &&
                  filled_cells(rows[*fullest]) >= filled_cells(rows[first_data]))) {
    header = fullest;
  }
  if (!header && first_data < rows.size() && counts_columns(rows[first_data])) header = first_data;
  return {header, header ? *header + 1 : first_data};
}

std::string caseless(std::string_view text) {
  const std::string lower =
      unicode::changed(text, [](char32_t letter) { return unicode::to_lower(unicode::folded(letter)); });
  std::string result;
  for (std::string_view rest = lower; !rest.empty();) {
    const std::string_view before = rest;
    const std::string apart = with_accent_apart(unicode::take_character(rest));
    result += apart.empty() ? before.substr(0, before.size() - rest.size()) : apart;
  }
  return result;
}

std::string letters_of(std::string_view text) {
  std::string letters = caseless(text);
  std::erase_if(letters, [](std::uint8_t c) { return c < 0x80 && (c < 'a' || c > 'z') && (c < '0' || c > '9'); });
  return letters;
}

}  // namespace intaglio
