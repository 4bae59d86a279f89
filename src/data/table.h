#pragma once

#include <array>

#include "data/delimited.h"
#include "data/numerals.h"
#include "intaglio/data.h"

namespace intaglio {

using ColumnPlaces = std::vector<std::size_t>;

/// The columns of a CSV file. A cell is read, and checked, only when its column is asked for.
class Table {
 public:
  /// `expected` are names that the header may have.
  Table(const Bytes& file, const TableFormat& format, const Names& expected, Notice notice);

  std::int64_t rows() const { return std::ssize(body_); }
  /// Without a header they are "1", "2" and so on. A column that the header leaves blank has none.
  const Names& names() const { return names_; }
  Names names(const ColumnPlaces& columns) const;
  bool has_header() const { return has_header_; }

  /// The column with this name, or failing that with this name in another letter case or punctuation.
  std::optional<std::size_t> find(std::string_view name) const;
  /// Whether at least half of its cells are numbers.
  bool is_numeric(std::size_t column) const;
  bool is_whole(std::size_t column) const;

  /// The columns as an array [rows, columns].
  Tensor read(const ColumnPlaces& columns, DType dtype) const;
  /// The cells of a column, of which none may be empty.
  std::vector<std::string_view> words(std::size_t column) const;
  /// Where a cell is, in the spreadsheet's own numbering.
  std::string place(std::int64_t row, std::size_t column) const;

 private:
  std::string_view cell(std::int64_t row, std::size_t column) const;
  void take_names(std::optional<std::size_t> header);
  void check_widths() const;
  /// Positive if its cells speak for a decimal point, and negative if for a comma.
  int votes_for_point(std::size_t column) const;
  char decimal_of(std::size_t column) const;
  void read_column(std::size_t column, Tensor& array, std::int64_t position) const;
  bool ends_in_totals() const;

  Notice notice_;
  Sheet rows_;
  /// The rows that hold data.
  std::vector<std::size_t> body_;
  Names names_;
  bool has_header_ = false;
  /// For the names as they are, in one letter case, and without punctuation.
  std::array<std::multimap<std::string, std::size_t, std::less<>>, 3> index_;
  /// As the user gave it, or 0.
  char decimal_;
  std::vector<int> votes_;
  int all_votes_ = 0;
};

}  // namespace intaglio
