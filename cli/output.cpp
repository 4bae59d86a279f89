#include "output.h"

#include <unistd.h>

#include <iostream>
#include <nlohmann/json.hpp>

#include "base/text.h"

namespace intaglio::cli {

void print_json(const Json& value) { std::cout << value.dump(-1, ' ', true, Json::error_handler_t::replace) << '\n'; }

std::string metrics_text(const Metrics& metrics) {
  Names parts;
  for (const std::string name : {"loss", "accuracy", "val_loss", "val_accuracy"}) {
    if (!metrics.contains(name)) continue;
    parts.push_back(name.ends_with("accuracy") ? text("{} {:.2f}%", name, 100 * metrics.at(name))
                                               : text("{} {:.4g}", name, metrics.at(name)));
  }
  return joined(parts);
}

ProgressBar::ProgressBar() : is_terminal_(isatty(STDERR_FILENO) != 0) {}

ProgressBar::~ProgressBar() { erase(); }

void ProgressBar::show(const Progress& progress) {
  constexpr std::int64_t kWidth = 24;
  const Clock::time_point now = Clock::now();
  if (progress.step == 1) epoch_start_ = now;
  if (!is_terminal_ || now - last_shown_ < std::chrono::milliseconds(100)) return;
  last_shown_ = now;
  const std::int64_t filled = kWidth * progress.step / progress.steps_in_epoch;
  const double seconds_a_step = std::chrono::duration<double>(now - epoch_start_).count() /
                                static_cast<double>(std::max<std::int64_t>(progress.step - 1, 1));
  std::cerr << text("\repoch {}/{} [{}{}] {}/{}, loss {:.4g}, {:.0f} s left\x1B[K", progress.epoch, progress.epochs,
                    std::string(filled, '#'), std::string(kWidth - filled, '.'), progress.step, progress.steps_in_epoch,
                    progress.loss, seconds_a_step * static_cast<double>(progress.steps_in_epoch - progress.step));
  is_shown_ = true;
}

void ProgressBar::print_line(const std::string& line) {
  erase();
  std::cerr << line << '\n';
}

void ProgressBar::erase() {
  if (std::exchange(is_shown_, false)) std::cerr << "\r\x1B[K";
}

}  // namespace intaglio::cli
