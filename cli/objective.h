// From flags to the loss and the options of a step.
#pragma once

#include "commands.h"
#include "data_arguments.h"

namespace intaglio::cli {

/// A loss whose targets are still to be found in the data.
class LossRequest {
 public:
  LossRequest(const TrainArguments& arguments, const Model& model);

  /// One for each term that needs a target.
  const std::vector<TargetRequest>& targets() const { return targets_; }
  /// The further feeds that it reads.
  Names feeds() const;
  /// Given the name in the data of each of `targets()`.
  Loss with_targets(const Names& names) const;

 private:
  std::vector<Loss> terms_;
  std::vector<TargetRequest> targets_;
};

TrainingOptions step_options(const CommonArguments& common, const TrainArguments& arguments, Loss loss);

}  // namespace intaglio::cli
