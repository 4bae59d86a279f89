#pragma once

#include <chrono>
#include <nlohmann/json_fwd.hpp>

#include "intaglio/training.h"

namespace intaglio::cli {

using Json = nlohmann::ordered_json;

void print_json(const Json& value);

/// "loss 0.2841, accuracy 90.12%"
std::string metrics_text(const Metrics& metrics);

/// Shows training on standard error: a line for each epoch, and on a terminal a bar while it runs.
class ProgressBar {
 public:
  ProgressBar();
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar();

  void show(const Progress& progress);
  void print_line(const std::string& line);

 private:
  using Clock = std::chrono::steady_clock;
  void erase();

  bool is_terminal_;
  bool is_shown_ = false;
  Clock::time_point epoch_start_;
  Clock::time_point last_shown_;
};

}  // namespace intaglio::cli
