// What watches over a run: for its best epoch, and for weights that have gone bad.
#pragma once

#include <cmath>

#include "session/fit_state.h"
#include "session/loader.h"

namespace intaglio {

/// Copies of the weights and statistics that steps change.
TensorMap copy_of_weights(const Trainer& trainer);
/// The first of them that holds a NaN or an infinity.
std::optional<std::string> weight_not_finite(const Trainer& trainer);

/// Follows one metric from epoch to epoch.
class Monitor {
 public:
  Monitor(const FitOptions& options, bool has_validation);

  /// Refuses a metric that is not among these.
  void expect_in(const Names& recorded) const;
  /// Whether the record is the best so far.
  bool add(const Metrics& record);
  bool has_lost_patience() const { return patience_ > 0 && stale_epochs_ >= patience_; }
  const std::string& name() const { return name_; }

 private:
  std::string name_;
  double sign_, min_delta_;
  std::int64_t patience_, stale_epochs_ = 0;
  /// Times `sign_`, so that less is better. Patience is renewed only by beating the second by `min_delta_`.
  double best_ = INFINITY, to_beat_ = INFINITY;
};

/// Keeps a recent copy of weights that gave a sound loss. A step that fails changes nothing, but by then it is mostly
/// the update before it that has done the harm.
class GoodWeights {
 public:
  GoodWeights(Trainer& trainer, bool keeps_copies) : trainer_(trainer), keeps_copies_(keeps_copies) {}

  void before_step();
  void after_step(double loss, const Batch& batch);

  struct Outcome {
    bool are_good = true;
    /// By going back to the copy.
    std::int64_t steps_undone = 0;
  };
  /// Goes back to the copy, unless the present weights are finite and give a sound loss on a batch that did before.
  Outcome recover(Loader& loader);

 private:
  bool are_present(Loader& loader) const;

  Trainer& trainer_;
  bool keeps_copies_;
  std::int64_t steps_ = 0, kept_at_ = 0;
  /// The copy is only on trial until a step has shown its loss.
  TensorMap kept_, on_trial_;
  std::optional<Batch> sound_batch_;
  double greatest_sound_loss_ = 0;
};

/// What has become of the weights after a batch that failed, and what to do about it.
std::string advice_on(const GoodWeights::Outcome& outcome, const Batch& batch,
                      const std::function<std::string(std::int64_t row)>& example_at);

}  // namespace intaglio
