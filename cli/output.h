#pragma once

#include <chrono>
#include <nlohmann/json_fwd.hpp>

#include "intaglio/training.h"

namespace intaglio::cli {

using Json = nlohmann::ordered_json;

void print_json(const Json& value);

/// "loss 0.2841, accuracy 90.12%"
std::string metrics_text(const Metrics& metrics);

/// A line on standard error, in the place of the bar if one is shown.
void print_line(const std::string& line);
/// Prints a notice, unless it has been printed before.
void notify(const std::string& notice);

/// Shows on a terminal how far an epoch has come.
class ProgressBar {
 public:
  ProgressBar();
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar();

  void show(const Progress& progress);

 private:
  using Clock = std::chrono::steady_clock;

  bool is_terminal_;
  /// The first step of this epoch that it saw, which after resuming need not be the first.
  Progress first_;
  Clock::time_point first_seen_;
  Clock::time_point last_shown_;
};

}  // namespace intaglio::cli
