// A run as files for people: a table and a picture.
#pragma once

#include <span>

#include "session/fit_state.h"

namespace intaglio {

/// Keeps a CSV file up to date with the history.
class CsvLog {
 public:
  explicit CsvLog(std::filesystem::path path) : path_(std::move(path)) {}

  /// The first call replaces the file, and later ones append.
  void update(std::span<const Metrics> history);

 private:
  std::filesystem::path path_;
  Names columns_;
  std::size_t rows_written_ = 0;
};

/// The loss over the steps, with the epochs' means and the validation's loss.
std::string loss_curve_svg(const Run& run);

}  // namespace intaglio
