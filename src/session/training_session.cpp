#include "session/trainer.h"

namespace intaglio {

TrainingSession::TrainingSession(const Model& model, const TrainingOptions& options)
    : trainer_(std::make_unique<Trainer>(model, options)) {}

TrainingSession::TrainingSession(TrainingSession&& other) noexcept = default;
TrainingSession& TrainingSession::operator=(TrainingSession&& other) noexcept = default;
TrainingSession::~TrainingSession() = default;

TensorMap TrainingSession::step(const TensorMap& feeds) {
  const std::scoped_lock lock(trainer_->turn);
  const Names& anchors = trainer_->options.anchors;
  std::vector<Tensor> results = trainer_->step(feeds, 0, anchors);
  TensorMap named;
  for (std::size_t i = 0; i < results.size(); ++i) {
    named.emplace(i == 0 ? std::string_view("loss") : anchors[i - 1], std::move(results[i]));
  }
  return named;
}

Optimizer& TrainingSession::optimizer() { return trainer_->options.optimizer; }
const Names& TrainingSession::trainable() const { return trainer_->choice.trainable; }
const std::map<std::string, std::string>& TrainingSession::frozen() const { return trainer_->choice.frozen; }
Report TrainingSession::report() const { return trainer_->engine.report(); }

TensorMap TrainingSession::weights() const {
  const std::scoped_lock lock(trainer_->turn);
  return trainer_->weights();
}

void TrainingSession::set_weights(const TensorMap& weights) {
  const std::scoped_lock lock(trainer_->turn);
  trainer_->set_weights(weights);
}

Model TrainingSession::model() const {
  const std::scoped_lock lock(trainer_->turn);
  return trainer_->model();
}

}  // namespace intaglio
