// What can be known of a model without running it.
#pragma once

#include "commands.h"

namespace intaglio::cli {

struct Inspection {
  struct Weight {
    std::string name;
    Type type;
    /// Empty if it would be trained.
    std::string why_frozen;
  };
  /// A call that has been compiled, or else the reason that it cannot be.
  struct Call {
    std::optional<Report> report;
    std::string problem;
  };

  std::string producer;
  std::map<std::string, std::int64_t> opsets;
  std::vector<ValueInfo> inputs, outputs;
  /// How often each occurs, in subgraphs and functions too.
  std::map<std::string, std::int64_t> operators;
  std::vector<Weight> weights;
  /// The feeds that the calls were compiled for.
  std::map<std::string, Shape> shapes;
  Call inference, training;
  /// Without a loss and its target, the sum of this output stands in for it.
  std::string summed_output;
};

Inspection inspection_of(const CommonArguments& common, const TrainArguments& training, const Names& shapes);

}  // namespace intaglio::cli
