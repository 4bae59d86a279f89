#pragma once

#include <functional>
#include <optional>

#include "intaglio/export.h"
#include "intaglio/fit.h"
#include "intaglio/losses.h"
#include "intaglio/optim.h"
#include "intaglio/session.h"
#include "intaglio/tuning.h"

namespace intaglio {

struct TrainingOptions {
  Loss loss;
  Optimizer optimizer;
  /// More tensors for `step` to return. NAME.grad is a gradient.
  Names anchors;
  /// Names or globs. If there are none, all that is not plainly a constant is trained.
  std::optional<Names> trainable;
  Names freeze;
  /// Switches every BatchNormalization and Dropout. If it is unset, they do what the file says.
  std::optional<bool> training_mode;
  /// Whether an initializer of one uniform value with several uses becomes one weight for each use.
  bool untie = true;
  /// Hears what the session decides for the user. By default that goes to standard error.
  std::function<void(const std::string&)> on_notice;

  // As in SessionOptions.
  std::string device = "cpu";
  int threads = 0;
  Patterns patterns;
  std::uint64_t seed = 0;
  std::map<std::string, double> in_place_priority;
  bool profile = false;
};

class Trainer;

/// Trains a model. A step is one program: forward, loss, backward and update.
class TrainingSession {
 public:
  TrainingSession(const Model& model, const TrainingOptions& options);
  TrainingSession(TrainingSession&& other) noexcept;
  TrainingSession& operator=(TrainingSession&& other) noexcept;
  ~TrainingSession();

  /// Returns "loss" and the anchors, as they were before the update. A step that fails changes nothing.
  TensorMap step(const TensorMap& feeds);

  /// Cuts the arrays into batches along their first axis. For each epoch it returns "epoch", "loss" and "seconds",
  /// and the validation's metrics with the prefix "val_".
  std::vector<Metrics> fit(const TensorMap& data, const FitOptions& options = {});
  /// "loss", and "accuracy" for a cross-entropy, in inference mode. It changes nothing.
  Metrics evaluate(const TensorMap& data, std::int64_t batch_size = 0);

  Optimizer& optimizer();
  const Names& trainable() const;
  /// The other initializers, each with the reason.
  const std::map<std::string, std::string>& frozen() const;

  /// Copies of all initializers, in the file's own names, shapes and types.
  TensorMap weights() const;
  /// Sets some of them: all that are given, or on an error none.
  void set_weights(const TensorMap& weights);

  /// The original model with the present weights, in inference mode.
  Model model() const;
  void save(const std::filesystem::path& path) const { model().save(path); }

  Report report() const;

 private:
  std::unique_ptr<Trainer> trainer_;
};

}  // namespace intaglio
