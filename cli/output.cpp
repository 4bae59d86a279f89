#include "output.h"

#include <unistd.h>

#include <atomic>
#include <iostream>
#include <mutex>
#include <nlohmann/json.hpp>
#include <set>

#include "base/text.h"

namespace intaglio::cli {
namespace {

std::atomic<bool> bar_is_shown = false;

const char* erase_bar() { return bar_is_shown.exchange(false) ? "\r\x1B[K" : ""; }

}  // namespace

void print_json(const Json& value) { std::cout << value.dump(-1, ' ', true, Json::error_handler_t::replace) << '\n'; }

std::string metrics_text(const Metrics& metrics) {
  std::vector<std::pair<std::string, double>> shown(metrics.begin(), metrics.end());
  std::ranges::stable_sort(shown, {}, [](const auto& metric) {
    return std::pair(metric.first.starts_with("val_"), metric.first != "loss" && metric.first != "val_loss");
  });
  Names parts;
  for (const auto& [name, value] : shown) {
    if (name == "epoch" || name == "seconds") continue;
    parts.push_back(name.ends_with("accuracy") ? text("{} {:.2f}%", escaped(name), 100 * value)
                                               : text("{} {:.4g}", escaped(name), value));
  }
  return joined(parts);
}

void print_line(const std::string& line) { std::cerr << erase_bar() + line + '\n'; }

void notify(const std::string& notice) {
  static std::mutex guard;
  static std::set<std::string> printed;
  const std::scoped_lock lock(guard);
  if (printed.insert(notice).second) print_line("intaglio: " + notice);
}

ProgressBar::ProgressBar() : is_terminal_(isatty(STDERR_FILENO) != 0) {}

ProgressBar::~ProgressBar() { std::cerr << erase_bar(); }

void ProgressBar::show(const Progress& progress) {
  constexpr std::int64_t kWidth = 24;
  if (!is_terminal_) return;
  const Clock::time_point now = Clock::now();
  if (progress.epoch != first_.epoch) {
    first_ = progress;
    first_seen_ = now;
  }
  if (now - last_shown_ < std::chrono::milliseconds(100)) return;
  last_shown_ = now;
  const std::int64_t steps = std::max(progress.steps_in_epoch, progress.step);
  const std::int64_t filled = kWidth * progress.step / steps;
  const double seconds_a_step = std::chrono::duration<double>(now - first_seen_).count() /
                                static_cast<double>(std::max<std::int64_t>(progress.step - first_.step, 1));
  std::cerr << text("\repoch {}/{} [{}{}] {}/{}, loss {:.4g}, {:.0f} s left\x1B[K", progress.epoch, progress.epochs,
                    std::string(filled, '#'), std::string(kWidth - filled, '.'), progress.step, steps, progress.loss,
                    seconds_a_step * static_cast<double>(steps - progress.step));
  bar_is_shown = true;
}

}  // namespace intaglio::cli
