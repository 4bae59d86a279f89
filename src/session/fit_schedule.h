#pragma once

#include "session/fit_state.h"
#include "session/trainer.h"

namespace intaglio {

/// What a new run adds to its steps for its schedule's position.
std::int64_t schedule_offset_for(Trainer& trainer, const std::optional<Run>& last, const FitOptions& options);

/// A schedule, as a function of a run's steps.
class RunSchedule {
 public:
  RunSchedule() = default;
  /// `steps_in_epoch` is 0 if it is not known.
  RunSchedule(Schedule schedule, const Run& run, std::int64_t steps_in_epoch, std::int64_t accumulate);

  /// Asks the schedule once for each update.
  double factor_after(std::int64_t steps);

 private:
  Schedule schedule_;
  std::int64_t offset_ = 0, accumulate_ = 1, updates_in_run_ = 0;
  std::int64_t last_update_ = -1;
  double last_factor_ = 1;
};

}  // namespace intaglio
