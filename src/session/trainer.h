#pragma once

#include "intaglio/training.h"
#include "session/engine.h"
#include "train/losses.h"
#include "train/weights.h"

namespace intaglio {

/// What stands behind a TrainingSession: its steps as graphs, and its weights.
class Trainer {
 public:
  Trainer(const Model& model, TrainingOptions given);

  /// `rows` is as in a Request. The results are the loss and then the anchors.
  std::vector<Tensor> step(const TensorMap& feeds, std::int64_t rows, const Names& anchors);
  /// The results are the loss, the count that it is a mean over, and for labels how many were right.
  std::vector<Tensor> measure(const TensorMap& feeds, std::int64_t rows);

  TensorMap weights() const;
  void set_weights(const TensorMap& weights);
  Model model() const;
  /// Each notice is given once.
  void notice(const std::string& message);

  TrainingOptions options;
  Untied untied;
  Engine engine;
  WeightChoice choice;
  std::uint64_t steps_done = 0;
  /// Calls take turns. A callback of `fit` may call the session again.
  std::recursive_mutex turn;

 private:
  void create_state();
  void give_first_notices();
  /// The tensor whose gradient an anchor names, or nothing.
  std::optional<std::string> differentiated_by(const std::string& anchor) const;
  Objective trace_loss(Trace& trace, Importer& importer, std::int64_t rows) const;
  void trace_step(Trace& trace, std::int64_t rows, const Names& anchors) const;
  void trace_updates(Trace& trace, const Values& gradients) const;
  Tensor present_value(const std::string& name) const;

  /// The state that holds the optimizer's numbers, in their order.
  std::vector<Tensor> settings_;
  std::set<std::string> notices_given_;
};

}  // namespace intaglio
