#include "session/fit_schedule.h"

#include <utility>

#include "base/text.h"

namespace intaglio {
namespace {

bool needs_length_of_run(const Schedule& schedule) {
  try {
    schedule(0);
    return false;
  } catch (const OptionError&) {
    return true;
  }
}

}  // namespace

std::int64_t schedule_offset_for(Trainer& trainer, const std::optional<Run>& last, const FitOptions& options) {
  const std::int64_t accumulate = trainer.options.accumulate;
  std::int64_t start = options.schedule_start.value_or(0);
  if (!options.schedule_start && options.schedule && last && last->schedule == options.schedule.description() &&
      !needs_length_of_run(options.schedule)) {
    start = (last->steps + last->schedule_offset) / accumulate;
    trainer.notice(text("the schedule goes on from update {}. schedule_start=0 starts it anew.", start));
  }
  return (start * accumulate) + std::min(trainer.accumulator.count(), accumulate - 1);
}

RunSchedule::RunSchedule(Schedule schedule, const Run& run, std::int64_t steps_in_epoch, std::int64_t accumulate)
    : schedule_(std::move(schedule)), offset_(run.schedule_offset), accumulate_(accumulate) {
  if (steps_in_epoch == 0) return;
  const std::int64_t epochs_left =
      std::min(run.epochs - std::ssize(run.history), (std::int64_t{1} << 60) / steps_in_epoch);
  const std::int64_t steps = run.steps - run.step + (epochs_left * steps_in_epoch);
  updates_in_run_ = std::max<std::int64_t>((steps + offset_) / accumulate_, 1);
}

double RunSchedule::factor_after(std::int64_t steps) {
  if (const std::int64_t update = (steps + offset_) / accumulate_; schedule_ && update != last_update_) {
    last_factor_ = schedule_(update, updates_in_run_);
    last_update_ = update;
  }
  return last_factor_;
}

}  // namespace intaglio
