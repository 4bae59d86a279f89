#include <chrono>

#include "base/layout.h"
#include "base/random.h"
#include "base/text.h"
#include "session/batcher.h"

namespace intaglio {
namespace {

Metrics evaluate_batches(Trainer& trainer, Batcher& batches) {
  const Ints order = range(batches.examples());
  double loss = 0;
  double count = 0;
  std::optional<double> correct;
  for (std::int64_t batch = 0; batch < batches.count(); ++batch) {
    const auto results = batches.run(order, batch, [&](const TensorMap& feeds, std::int64_t rows) {
      return trainer.measure(feeds, {rows, feeds.begin()->second.shape()[0]},
                             {std::string(kCountAnchor), std::string(kCorrectAnchor)});
    });
    loss += results[0].item<double>() * results[1].item<double>();
    count += results[1].item<double>();
    if (results[2].item<double>() >= 0) correct = correct.value_or(0) + results[2].item<double>();
  }
  Metrics metrics{{"loss", loss / std::max(count, 1.0)}};
  if (correct) metrics["accuracy"] = *correct / std::max(count, 1.0);
  return metrics;
}

/// Returns the mean loss.
double run_epoch(Trainer& trainer, Batcher& batches, const FitOptions& options, std::int64_t epoch) {
  // The order follows from the steps done, so two calls of one epoch equal one call of two.
  const std::uint64_t key = random_bits(~trainer.options.seed, trainer.steps_done);
  const Ints order = options.shuffle ? shuffled(batches.examples(), key) : range(batches.examples());
  Progress progress{.epoch = epoch, .epochs = options.epochs, .steps_in_epoch = batches.count()};
  double seen = 0;
  while (progress.step < batches.count()) {
    batches.run(order, progress.step++, [&](const TensorMap& feeds, std::int64_t rows) {
      std::vector<Tensor> results = trainer.step(feeds, {rows, feeds.begin()->second.shape()[0]}, {});
      seen += static_cast<double>(rows);
      progress.loss += (results[0].item<double>() - progress.loss) * static_cast<double>(rows) / seen;
      return results;
    });
    if (options.on_step) options.on_step(progress);
  }
  return progress.loss;
}

}  // namespace

std::vector<Metrics> TrainingSession::fit(const TensorMap& data, const FitOptions& options) {
  const std::scoped_lock lock(trainer_->turn);
  if (options.epochs < 0) fail<OptionError>("epochs must not be negative, but it is {}", options.epochs);
  Batcher batches(*trainer_, data, options.batch_size);
  std::optional<Batcher> validation;
  if (!options.validation.empty()) {
    // Faulty validation data is better refused now than after an epoch.
    located([] { return "validation"; },
            [&] {
              validation.emplace(*trainer_, options.validation, options.batch_size)
                  .run({0}, 0, [&](const TensorMap& feeds, std::int64_t rows) {
                    return trainer_->measure(feeds, {rows, feeds.begin()->second.shape()[0]});
                  });
            });
  }
  std::vector<Metrics> history;
  for (std::int64_t epoch = 1; epoch <= options.epochs; ++epoch) {
    const auto start = std::chrono::steady_clock::now();
    Metrics& metrics =
        history.emplace_back(Metrics{{"epoch", epoch}, {"loss", run_epoch(*trainer_, batches, options, epoch)}});
    metrics["seconds"] = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    for (const auto& [name, value] : validation ? evaluate_batches(*trainer_, *validation) : Metrics()) {
      metrics["val_" + name] = value;
    }
    if (options.on_epoch) options.on_epoch(metrics);
  }
  return history;
}

Metrics TrainingSession::evaluate(const TensorMap& data, std::int64_t batch_size) {
  const std::scoped_lock lock(trainer_->turn);
  Batcher batches(*trainer_, data, batch_size);
  return evaluate_batches(*trainer_, batches);
}

}  // namespace intaglio
