#pragma once

#include <optional>

#include "data/delimited.h"

namespace intaglio {

/// Where a table starts, below whatever titles stand above it. Rows count from 0.
struct TableStart {
  std::optional<std::size_t> header;
  std::size_t first_row = 0;
};

/// `expected` are names that the header may have.
TableStart find_start(const Sheet& rows, const Names& expected);

/// The text with its letters in one case, and its Latin accents in one form.
std::string caseless(std::string_view text);
/// The same, and without spaces and punctuation, which exporters replace in the names of inputs.
std::string letters_of(std::string_view text);

}  // namespace intaglio
