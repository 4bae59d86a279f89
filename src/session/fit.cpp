// The loop of `fit`.
#include <chrono>
#include <utility>

#include "base/file.h"
#include "base/random.h"
#include "base/text.h"
#include "session/checkpoint.h"
#include "session/fit_guards.h"
#include "session/fit_log.h"
#include "session/fit_schedule.h"
#include "session/fit_start.h"
#include "session/scores.h"
#include "session/signals.h"

namespace intaglio {
namespace {

using FitClock = std::chrono::steady_clock;

constexpr FitClock::duration kLongestUnsaved = std::chrono::minutes(5);

/// Something that is done again and again, but never for more than a hundredth of the time.
class Chore {
 public:
  bool is_due(FitClock::duration least_gap = {}) const {
    return FitClock::now() - last_end_ >= std::max(least_gap, 100 * cost_);
  }
  void run(const std::function<void()>& work) {
    const FitClock::time_point start = FitClock::now();
    work();
    last_end_ = FitClock::now();
    cost_ = last_end_ - start;
  }

 private:
  FitClock::time_point last_end_ = FitClock::now();
  FitClock::duration cost_{};
};

Loader::Options batches_of(const FitOptions& options, bool for_training) {
  return {options.batch_size,
          for_training ? options.steps_per_epoch : 0,
          for_training && options.drop_last,
          options.shuffle,
          options.prefetch,
          options.pad,
          options.fixed};
}

/// One call of `fit`. It holds the session's turn only while it touches the session, never while the user's code runs.
class Fit {
 public:
  Fit(Trainer& trainer, const std::pair<Data, Data>& data, const FitOptions& options)
      : trainer_(trainer),
        options_(options),
        loader_(trainer, data.first, batches_of(options, true)),
        scorer_(trainer, options.metrics, Scorer::Phase::Training),
        validation_scorer_(trainer, options.metrics, Scorer::Phase::Evaluation),
        monitor_(options, !data.second.empty()),
        good_weights_(trainer, options.roll_back),
        log_(options.log) {
    if (loader_.is_one_shot() && options.epochs > 1 && options.steps_per_epoch == 0) {
      fail<OptionError>(
          "the batches can be read only once, which is not enough for {} epochs. Give a list, a function that returns "
          "a "
          "new generator, or steps_per_epoch.",
          options.epochs);
    }
    if (options.batch_size > 0 && loader_.examples() == 0) {
      trainer.notice("the data is taken as ready-made batches, so batch_size does not apply to it.");
    }
    Names recorded{"loss"};
    for (const Metric& metric : options.metrics) recorded.push_back(metric.name);
    if (!data.second.empty()) {
      for (const auto& [name, mean] :
           located([] { return "validation"; }, [&] { return try_validation(data.second); })) {
        recorded.push_back("val_" + name);
      }
    }
    monitor_.expect_in(recorded);
  }

  std::vector<Metrics> run(bool must_resume, OptimizerSnapshot given) {
    {
      const std::scoped_lock lock(trainer_.turn);
      FitState& state = fit_state_of(trainer_);
      run_ = &state.run.emplace(opening_run(trainer_, loader_, options_, must_resume, std::move(given)));
      state.loaded_at.reset();
      schedule_ = {options_.schedule, *run_, loader_.count(), trainer_.options.accumulate};
      for (const Metrics& record : run_->history) monitor_.add(record);
      if (monitor_.has_lost_patience()) run_->epochs = std::ssize(run_->history);
    }
    if (!options_.checkpoint.empty()) signals_.emplace();
    try {
      log_.update(run_->history);
      while (!run_->is_finished() && run_steps() && end_epoch()) {
      }
      check_weights();
      if (options_.keep_checkpoint) save_checkpoint();
      draw_plot();
      check_signals();
    } catch (...) {
      wind_up_after_failure();
      throw;
    }
    restore_best();
    return run_->history;
  }

 private:
  /// Faulty validation data is better refused now than after an epoch.
  Tally try_validation(const Data& data) {
    Loader& loader = validation_.emplace(trainer_, data, batches_of(options_, false));
    loader.start({});
    if (!loader.advance()) fail<InputError>("the data has no batches");
    Tally tally;
    score_batch(trainer_, loader, validation_scorer_, tally);
    return tally;
  }

  std::int64_t epoch() const { return std::ssize(run_->history) + 1; }

  /// Takes the rest of the epoch's steps, and says whether to go on.
  bool run_steps() {
    if (const std::scoped_lock lock(trainer_.turn); run_->step == 0) {
      run_->epoch_start = static_cast<std::int64_t>(trainer_.steps_done);
    }
    // The order follows from the steps done, so two calls of one epoch equal one call of two.
    loader_.start({epoch(), run_->step, run_->steps, random_bits(~trainer_.engine.seed, run_->epoch_start)});
    const std::int64_t count = loader_.count() > 0 || run_->epoch_ends.empty() ? loader_.count() : run_->epoch_ends[0];
    counted_until_ = FitClock::now();
    while (loader_.advance()) {
      const double loss = take_step();
      if (options_.on_step) {
        options_.on_step({epoch(), run_->step, options_.epochs, count > 0 ? std::max(count, run_->step) : 0,
                          run_->tally.at("loss").value(), run_->steps, loss});
      }
      if (!goes_on(options_.checkpoint_every > 0 ? run_->steps % options_.checkpoint_every == 0
                                                 : signals_ && saving_.is_due(kLongestUnsaved))) {
        return false;
      }
    }
    if (run_->step > 0) return true;
    if (!loader_.is_one_shot() || run_->steps == 0) fail<InputError>("the data has no batches for epoch {}", epoch());
    trainer_.notice(text("the batches ran out after {} steps.", run_->steps));
    return false;
  }

  /// Returns the loss.
  double take_step() {
    const double factor = schedule_.factor_after(run_->steps);
    const Batch& batch = loader_.batch();
    Tensors results;
    std::int64_t fed_rows = 0;
    const auto step = [&](const TensorMap& feeds, Rows rows) {
      fed_rows = rows.fed;
      return trainer_.step(feeds, rows, scorer_.anchors());
    };
    const auto step_and_count = [&] {
      const std::scoped_lock lock(trainer_.turn);
      // Only for this step, so that those of callbacks and later calls do without it.
      const std::unique_ptr<double, void (*)(double*)> scheduled(&trainer_.lr_factor, [](double* each) { *each = 1; });
      *scheduled = factor;
      good_weights_.before_step();
      results = loader_.run(batch, std::cref(step));
      scorer_.add_loss(run_->tally, batch, results);
      run_->curve.add(run_->steps++, results[0].item<double>());
      ++run_->step;
      const FitClock::time_point since = std::exchange(counted_until_, FitClock::now());
      run_->seconds += std::chrono::duration<double>(counted_until_ - since).count();
      has_unsaved_work_ = true;
      good_weights_.after_step(results[0].item<double>(), batch);
    };
    try {
      loader_.load_during(std::cref(step_and_count));
    } catch (const Error& error) {
      const std::string_view message = error.what();
      const std::size_t end = message.find(kLossNotFinite);
      if (end == std::string_view::npos) throw;
      diverge(text("{}{}", message.substr(0, end), kLossNotFinite), run_->step + 1);
    }
    const Metrics of_batch = scorer_.metrics_of_batch(batch, results, fed_rows);
    const std::scoped_lock lock(trainer_.turn);
    for (const auto& [name, value] : of_batch) run_->tally[name].add(value, static_cast<double>(batch.rows));
    return results[0].item<double>();
  }

  /// Says whether to go on.
  bool end_epoch() {
    Metrics record = scorer_.metrics_of(run_->tally);
    record["epoch"] = static_cast<double>(epoch());
    record["seconds"] = run_->seconds;
    if (options_.schedule) {
      const Optimizer& optimizer = trainer_.options.optimizer;
      record["lr"] = optimizer.get("lr") * optimizer.lr_factor() * schedule_.factor_after(run_->steps - 1);
    }
    for (const auto& [name, value] : validation_ ? validate() : Metrics()) record["val_" + name] = value;
    add_to_history(record);
    log_.update(run_->history);
    if (drawing_.is_due()) draw_plot();
    if (options_.on_epoch) options_.on_epoch(record);
    const FitClock::duration least_gap = options_.keep_checkpoint ? FitClock::duration() : kLongestUnsaved;
    return goes_on(options_.checkpoint_every == 0 && saving_.is_due(least_gap));
  }

  Metrics validate() {
    check_weights();
    return evaluate_batches(trainer_, *validation_, validation_scorer_,
                            [&] {  // NOLINT(bugprone-unchecked-optional-access)
                              check_signals();
                              if (options_.on_validation_batch) options_.on_validation_batch();
                            });
  }

  void add_to_history(const Metrics& record) {
    const bool is_best = monitor_.add(record) && options_.keep_best;
    if (is_best) check_weights();
    const std::scoped_lock lock(trainer_.turn);
    if (is_best) {
      run_->best_weights.clear();  // before the copy takes its memory
      run_->best_weights = copy_of_weights(trainer_);
      run_->best_epoch = epoch();
    }
    run_->history.push_back(record);
    run_->epoch_ends.push_back(run_->steps);
    run_->tally.clear();
    run_->step = 0;
    run_->seconds = 0;
    has_unsaved_work_ = true;
    if (!monitor_.has_lost_patience() || run_->is_finished()) return;
    run_->epochs = std::ssize(run_->history);
    trainer_.notice(text("stopping early, after epoch {}: {} has not improved for {}.", run_->epochs,
                         escaped(monitor_.name()), options_.patience));
  }

  /// What follows the callbacks, so that a checkpoint holds what they have changed.
  bool goes_on(bool is_time_to_save) {
    check_signals();
    if (is_time_to_save) save_checkpoint();
    return !options_.should_stop || !options_.should_stop();
  }

  bool has_signal() const { return signals_ && DeferredSignals::caught() != 0; }

  void check_signals() const {
    if (!has_signal()) return;
    throw Interrupted(text("interrupted after step {}. The run is saved in {}, and can be resumed.", run_->steps,
                           escaped(options_.checkpoint.string())),
                      DeferredSignals::caught());
  }

  /// An update can spoil the weights although its loss was finite.
  void check_weights() {
    const std::scoped_lock lock(trainer_.turn);
    if (const std::optional<std::string> name = has_unsaved_work_ ? weight_not_finite(trainer_) : std::nullopt) {
      diverge(text("the weight {} is no longer finite", quote(*name)), run_->step);
    }
  }

  [[noreturn]] void diverge(const std::string& cause, std::int64_t step) {
    const std::scoped_lock lock(trainer_.turn);
    const GoodWeights::Outcome outcome = good_weights_.recover(loader_);
    has_unsaved_work_ = outcome.are_good && (has_unsaved_work_ || outcome.steps_undone > 0);
    const auto example_at = [&](std::int64_t row) {
      const bool has_index = loader_.examples() > 0 && options_.validation_split == 0;
      return has_index ? text("Example {}", loader_.example_at(step - 1, row)) : "An example";
    };
    fail<Diverged>("epoch {}, step {}: {}.\n{}", epoch(), step, cause, advice_on(outcome, loader_.batch(), example_at));
  }

  void save_checkpoint() {
    if (options_.checkpoint.empty() || !has_unsaved_work_) return;
    saving_.run([&] {
      check_weights();
      write_checkpoint(trainer_, options_.checkpoint);
    });
    has_unsaved_work_ = false;
  }

  void draw_plot() {
    if (!options_.plot.empty() && run_->steps > 0)
      drawing_.run([&] { write_file(options_.plot, loss_curve_svg(*run_)); });
  }

  /// Whatever has failed, the steps that were taken are worth keeping.
  void wind_up_after_failure() {
    try {
      has_unsaved_work_ = has_unsaved_work_ || has_signal();
      save_checkpoint();
    } catch (const Error& error) {
      if (has_signal()) throw;
      trainer_.notice(text("the run was not saved: {}", error.what()));
    }
    try {
      draw_plot();
    } catch (const Error& error) {
      trainer_.notice(error.what());
    }
    // A loader's workers get the signal too, so it may be the cause of any failure.
    check_signals();
  }

  void restore_best() {
    const std::scoped_lock lock(trainer_.turn);
    if (!options_.keep_best || run_->best_weights.empty()) return;
    overwrite_state(trainer_.engine.state, run_->best_weights);
    if (run_->best_epoch == std::ssize(run_->history) && run_->step == 0) return;
    trainer_.notice(
        text("keeping the weights of epoch {}, which had the best {}.", run_->best_epoch, escaped(monitor_.name())));
  }

  Trainer& trainer_;
  const FitOptions& options_;
  Loader loader_;
  std::optional<Loader> validation_;
  Scorer scorer_, validation_scorer_;
  Monitor monitor_;
  GoodWeights good_weights_;
  CsvLog log_;
  Chore saving_, drawing_;
  std::optional<DeferredSignals> signals_;

  Run* run_ = nullptr;
  RunSchedule schedule_;
  FitClock::time_point counted_until_;
  bool has_unsaved_work_ = false;
};

}  // namespace

std::vector<Metrics> TrainingSession::fit(const Data& data, const FitOptions& options) {
  FitState& state = fit_state_of(*trainer_);
  const std::scoped_lock lock(state.turn);
  if (std::exchange(state.is_fitting, true)) fail<OptionError>("fit cannot be called while fit is running");
  const std::unique_ptr<bool, void (*)(bool*)> ends(&state.is_fitting, [](bool* is_fitting) { *is_fitting = false; });
  check_fit_options(options);
  OptimizerSnapshot given{optimizer().settings(), optimizer().groups()};
  const bool must_resume = load_run_to_resume(*trainer_, options);
  return Fit(*trainer_, split_off_validation(data, options, trainer_->engine.seed), options)
      .run(must_resume, std::move(given));
}

std::vector<Metrics> TrainingSession::history() const {
  const std::scoped_lock lock(trainer_->turn);
  const std::optional<Run>& run = fit_state_of(*trainer_).run;
  return run ? run->history : std::vector<Metrics>();
}

}  // namespace intaglio
