// Text with a row on each line and separators between the cells, as spreadsheets write it.
#pragma once

#include <deque>
#include <functional>
#include <span>

#include "base/file.h"

namespace intaglio {

using Cells = std::span<const std::string_view>;

/// The file as UTF-8. With no `encoding`, a byte-order mark tells UTF-16, and what is not UTF-8 is Windows-1252.
Bytes decode_text(const Bytes& file, std::string encoding, const std::function<void(const std::string&)>& notice);

/// The rows that a spreadsheet would show, empty ones included. Cells have no quotes and no space round them.
class Sheet {
 public:
  /// With no `separator`, it is the one that Excel's line "sep=" names, or that brings out the most numbers.
  Sheet(Bytes text, char separator);
  Sheet(const Sheet&) = delete;
  Sheet& operator=(const Sheet&) = delete;

  std::size_t size() const { return starts_.size() - 1; }
  Cells operator[](std::size_t row) const { return {cells_.data() + starts_[row], cells_.data() + starts_[row + 1]}; }
  char separator() const { return separator_; }

 private:
  /// Returns false if it has stopped at a quote that is not closed.
  bool split(std::string_view text, std::size_t most_rows);
  bool take_cell(std::string_view& text);
  char likeliest_separator(std::string_view text);

  Bytes text_;
  char separator_;
  std::vector<std::string_view> cells_;
  std::vector<std::size_t> starts_;
  /// The cells that had doubled quotes, and so do not lie in the text.
  std::deque<std::string> rewritten_;
};

std::size_t filled_cells(Cells row);

}  // namespace intaglio
