#pragma once

#include "base/locks.h"
#include "collectives/staging.h"
#include "intaglio/training.h"
#include "session/accumulator.h"
#include "session/embeddings.h"
#include "session/engine.h"
#include "train/criterion.h"
#include "train/loss_scale.h"
#include "train/trainee.h"

namespace intaglio {

/// Anchors for the parts of the Objective. The count falls back to the rows; without labels the others are -1.
inline constexpr std::string_view kCountAnchor = "ai.intaglio/count";
inline constexpr std::string_view kJudgedAnchor = "ai.intaglio/judged";
inline constexpr std::string_view kCorrectAnchor = "ai.intaglio/correct";
/// Part of the message of each step that fails for a loss or a gradient that is not finite.
inline constexpr std::string_view kLossNotFinite = "so the step was not taken";

/// For a batch that `fit` cut by itself: how many rows it has, and how many of them do more than fill it up.
struct Rows {
  std::int64_t real = 0, fed = 0;
  /// Whether this process has no part of the batch. Its feeds then only give the shapes.
  bool is_idle = false;
};

/// A forward pass, over a batch or a part of one.
struct Pass {
  std::vector<Term> terms;
  /// Behind barriers.
  Values wrt;
  /// Unset for those that are no tensor of the model.
  Values anchors;
  /// The tensors that `stages` names.
  Values ends;
  std::int64_t rows = 0;

  std::vector<Value*> values();
};

/// What the passes over a whole batch come to.
struct Outcome {
  Objective objective;
  Values anchors;
  /// Of the first pass.
  Values wrt;
  /// For a trained weight, this process's share.
  Values gradients;
};

struct FitState;

/// What stands behind a TrainingSession. trainer.cpp sets it up, step_graph.cpp traces its programs, and step.cpp
/// chooses and runs them. What several processes add to the first two is in step_team.cpp and step_parts.cpp.
class Trainer {
 public:
  Trainer(const Model& model, TrainingOptions given);

  // The results are the loss and then the anchors.
  std::vector<Tensor> step(const TensorMap& feeds, Rows rows, const Names& anchors);
  std::vector<Tensor> compute_gradients(const TensorMap& feeds, const Names& anchors);
  /// In inference mode. It changes nothing.
  std::vector<Tensor> measure(const TensorMap& feeds, Rows rows, const Names& anchors = {});
  void apply_gradients();
  Report plan(const TensorMap& feeds);
  /// One graph that does what any call of `step` does, but for repeating a batch that overflowed. The caller resolves
  /// the cuts, and applies `engine.numerics`.
  Graph trace_whole_step(const TensorMap& feeds, const Names& anchors,
                         const std::function<Tensors(const Cut&)>& resolve);

  /// Refuses a name that is neither a tensor nor the gradient of one.
  void check_anchor(const std::string& anchor) const;
  double loss_scale() const { return automatic_scale_ ? automatic_scale_->value() : options.loss_scale.value_or(1); }
  /// What a checkpoint must hold of `engine.state`. The tensors are shared.
  TensorMap lasting_state() const;
  /// Takes a checkpoint's tensors, which must fit, and its optimizer's numbers. A failure changes nothing.
  void restore(const TensorMap& state, const TensorMap& constants, const OptimizerNumbers& numbers, double factor);
  /// Makes the optimizer's state as it was at first, and drops the gradients that are held.
  void reset_optimizer();

  /// A copy of one of the engine's initializers, in the file's type.
  Tensor present_value(const std::string& name) const;
  TensorMap weights() const;
  void set_weights(const TensorMap& weights);
  Model model() const;
  /// Each notice is given once.
  void notice(const std::string& message) { engine.notice(message); }

  /// Whether the weight's elements are in this process. In a pipeline, only those of its stage are.
  bool holds(std::string_view weight) const;
  /// In a pipeline all processes must call it, and all hold every weight during `work`.
  void with_all_weights(std::string_view topic, const std::function<void()>& work);
  /// Writes whole tensors to the state, of which this process takes its share.
  void overwrite_state(const TensorMap& values);

  Team team;
  Holdings holdings{team};
  TrainingOptions options;
  Trainee trainee;
  Engine engine;
  LossInputs loss_inputs;
  const WeightChoice& choice = trainee.choice();
  Accumulator accumulator{engine.state, choice.trainable, holdings, options.accumulate_reduction == "mean"};
  /// The batches that have been taken, whether they ended in an update or not.
  std::uint64_t steps_done = 0;
  /// Multiplies every learning rate.
  double lr_factor = 1;
  std::shared_ptr<FitState> fit_state;
  /// Calls take turns. A callback of `fit` may call the session again.
  Turn turn;

 private:
  /// The kinds of program.
  enum class Job : std::uint8_t {
    Step,        ///< Updates the weights from one batch alone.
    Accumulate,  ///< Adds a batch to the gradients that are held.
    Finish,      ///< Updates the weights from those and a last batch.
    Either,      ///< Chooses between the two by the count.
    Apply,       ///< Updates the weights from those alone.
    Measure,
  };

  /// What the passes of a program are for. Without a scale on the loss there is no backward pass.
  struct Asked {
    Mode mode;
    Rows rows;
    const Names& anchors;
    /// The trained weights come first.
    Names wrt;
    Value scale;
  };

  /// Weights whose gradients are summed over the processes together, and which process sums which elements.
  struct Bucket {
    Ints weights;
    std::vector<collectives::Bounds> bounds;
  };

  void create_state();
  void set_up_precision();
  void give_first_notices();
  TensorMap present_values() const;
  TensorMap own_shares(const TensorMap& state) const;
  void write(TensorMap values);

  void join_team();
  void fill_buckets();
  void take_stage(collectives::Staging staging);
  void drop_others_weights();

  Job next_job() const;
  void prepare(Job job);
  template <class Use>
  auto with_request(Job job, Rows rows, const Names& anchors, const Use& use);
  std::vector<Tensor> run(Job job, const TensorMap& feeds, Rows rows, const Names& anchors);
  std::vector<Tensor> run_here(Job job, const TensorMap& feeds, Rows rows, const Names& anchors);

  /// The tensor whose gradient an anchor names, or nothing.
  std::optional<std::string> differentiated_by(const std::string& anchor) const;
  void trace_job(Trace& trace, Job job, Rows rows, const Names& anchors);
  void trace_shared_job(Trace& trace, Job job, Rows rows, const Names& anchors);
  Pass trace_pass(Trace& trace, const Asked& asked, Rows rows);
  Outcome trace_passes(Trace& trace, const Asked& asked);
  void trace_results(Trace& trace, const Asked& asked, const Outcome& outcome) const;
  Gradients trace_backward(Trace& trace, Rows rows, const Names& anchors);
  void round_weights(Trace& trace) const;
  Value guard(Trace& trace, Value loss, Gradients& gradients) const;
  Totals totals_in(Trace& trace) const;
  void trace_update(Trace& trace, Gradients gradients) const;
  void gather_weights(Trace& trace, std::vector<Graph::Output>& updates) const;

  Outcome trace_replica(Trace& trace, const Asked& asked);
  std::vector<Values> start_sums(Trace& trace, const Values& gradients, Embeddings::Gradients& sparse) const;
  void finish_sums(Trace& trace, const std::vector<Values>& started, const Embeddings::Gradients& sparse,
                   Values& gradients) const;
  Outcome trace_pipeline(Trace& trace, const Asked& asked);
  std::int64_t rows_in(const TensorMap& feeds) const;
  std::int64_t micro_batches_for(const TensorMap& feeds, Rows rows);
  TensorMap stand_in_for_frozen(Trace& trace) const;

  std::optional<LossScale> automatic_scale_;
  std::optional<Updater> updater_;
  Embeddings embeddings_{team, engine.blueprint(), choice.trainable};
  std::vector<Bucket> buckets_;
  std::optional<collectives::Staging> staging_;
  bool has_all_weights_ = false;
};

}  // namespace intaglio
