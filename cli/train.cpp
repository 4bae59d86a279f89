#include <iostream>
#include <nlohmann/json.hpp>

#include "base/file.h"
#include "base/layout.h"
#include "base/text.h"
#include "commands.h"
#include "output.h"

namespace intaglio::cli {
namespace {

Names names_of(const std::vector<ValueInfo>& infos) {
  Names names;
  for (const ValueInfo& info : infos) names.push_back(info.name);
  return names;
}

std::string find_target(const Model& model, const TensorMap& data) {
  const Names inputs = names_of(model.inputs());
  Names unclaimed;
  for (const auto& [name, array] : data) {
    if (!contains(inputs, name)) unclaimed.push_back(name);
  }
  for (const std::string& input : inputs) {
    if (!data.contains(input)) {
      fail<InputError>("there is no data for the input {}. No input claims: {}.", quote(input), listed(unclaimed));
    }
  }
  if (unclaimed.empty()) {
    fail<OptionError>("the loss needs a target: add it as --data NAME=FILE, or name an input with --target");
  }
  if (unclaimed.size() > 1) {
    fail<OptionError>("no input claims {}; say which is the target with --target", listed(unclaimed));
  }
  return unclaimed[0];
}

Loss loss_for(const TrainArguments& arguments, const Model& model, const TensorMap& data) {
  if (arguments.loss != "cross-entropy" && arguments.loss != "mse") {
    try {
      Builder(model).value(arguments.loss);
    } catch (const OptionError&) {
      fail<OptionError>("--loss must be cross-entropy, mse or a tensor of the model, not {}", quote(arguments.loss));
    }
    return arguments.loss;
  }
  const Names outputs = names_of(model.outputs());
  if (arguments.prediction.empty() && outputs.size() != 1) {
    fail<OptionError>("the model has the outputs {}; say which the loss judges with --prediction", listed(outputs));
  }
  const std::string prediction = arguments.prediction.empty() ? outputs[0] : arguments.prediction;
  const std::string target = arguments.target.empty() ? find_target(model, data) : arguments.target;
  return arguments.loss == "mse" ? losses::MeanSquaredError(prediction, target)
                                 : losses::CrossEntropy(prediction, target);
}

/// With --target, an archive may hold further arrays.
TensorMap needed_data(TensorMap data, const Model& model, const std::string& target) {
  const Names inputs = names_of(model.inputs());
  if (!target.empty()) {
    std::erase_if(data, [&](const auto& array) { return array.first != target && !contains(inputs, array.first); });
  }
  return data;
}

}  // namespace

TrainingOptions training_options(const CommonArguments& common, const TrainArguments& arguments, const Model& model,
                                 const TensorMap& data) {
  Optimizer optimizer = arguments.optimizer == "sgd" ? optim::SGD() : optim::AdamW();
  for (const auto& [setting, value] : arguments.settings) optimizer.set(setting, value);
  const SessionOptions& session = common.session;
  return {.loss = loss_for(arguments, model, data),
          .optimizer = optimizer,
          .trainable = arguments.trainable.empty() ? std::nullopt : std::optional(arguments.trainable),
          .freeze = arguments.freeze,
          .training_mode = arguments.training_mode ? std::optional(true) : std::nullopt,
          .untie = !arguments.no_untie,
          .device = session.device,
          .threads = session.threads,
          .patterns = session.patterns,
          .seed = session.seed,
          .profile = session.profile};
}

void train(const CommonArguments& common, const TrainArguments& arguments) {
  const Model model = load(common.model);
  const TensorMap data = needed_data(load_data(common.data, model), model, arguments.target);
  ProgressBar bar;
  TrainingOptions training = training_options(common, arguments, model, data);
  training.on_notice = [&](const std::string& notice) { bar.print_line("intaglio: " + notice); };
  TrainingSession trainer(model, training);
  std::ignore = AtomicFile(common.output);  // a file that cannot be written is better refused before training

  FitOptions options{.batch_size = arguments.batch_size,
                     .epochs = arguments.epochs,
                     .shuffle = !arguments.no_shuffle,
                     .validation = needed_data(load_data(arguments.validation, model), model, arguments.target)};
  if (!arguments.quiet) {
    options.on_step = [&](const Progress& progress) { bar.show(progress); };
    options.on_epoch = [&](const Metrics& metrics) {
      bar.print_line(text("epoch {:.0f}/{}: {} ({:.1f} s)", metrics.at("epoch"), arguments.epochs,
                          metrics_text(metrics), metrics.at("seconds")));
    };
  }
  const std::vector<Metrics> history = trainer.fit(data, options);
  trainer.save(common.output);

  if (!common.json) {
    std::cout << text("{}\nsaved {}\n", metrics_text(history.back()), escaped(common.output));
    return;
  }
  Json result = history.back();
  result["history"] = history;
  result["output"] = common.output;
  print_json(result);
}

}  // namespace intaglio::cli
