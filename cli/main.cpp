#include <CLI/CLI.hpp>
#include <csignal>
#include <iostream>

#include "commands.h"

namespace intaglio::cli {
namespace {

constexpr int kFailure = 1;
constexpr int kWrongUsage = 2;

/// A flag that may be repeated, and takes one value each time.
CLI::Option* add_list(CLI::App& command, const std::string& flag, Names& values, const std::string& help) {
  return command.add_option(flag, values, help)->allow_extra_args(false);
}

void add_common(CLI::App& command, CommonArguments& common) {
  command.add_option("model", common.model, "The ONNX file")->required();
  add_list(command, "--data", common.data,
           "NAME=FILE for a .npy or IDX file, or an .npz file of named arrays; repeatable");
  SessionOptions& session = common.session;
  command.add_option("--device", session.device, "cpu or reference")->capture_default_str();
  command.add_option("--threads", session.threads, "By default, all the cores that the process may use")
      ->check(CLI::PositiveNumber);
  command.add_option("--seed", session.seed, "For shuffling and dropout")->capture_default_str();
  command.add_option("--patterns", session.patterns.level, "minimal, default or all")->capture_default_str();
  for (const bool on : {true, false}) {
    const auto set = [&session, on](const Names& names) {
      for (const std::string& name : names) session.patterns.switches[name] = on;
    };
    command
        .add_option_function<Names>(on ? "--enable" : "--disable", set,
                                    on ? "A pattern to switch on" : "A pattern to switch off")
        ->allow_extra_args(false);
  }
  command.add_flag("--json", common.json, "Print the results as JSON");
}

/// The flags that shape one step.
void add_step(CLI::App& command, TrainArguments& train) {
  command.add_option("--loss", train.loss, "cross-entropy, mse, or the name of a tensor to minimise");
  command.add_option("--prediction", train.prediction,
                     "The tensor that the loss judges; by default the model's only output");
  command.add_option("--target", train.target, "The name of the target; by default the data that no input claims");
  command.add_option("--optimizer", train.optimizer, "adamw or sgd")
      ->transform(CLI::IsMember({"adamw", "sgd"}, CLI::ignore_case))
      ->capture_default_str();
  const auto add_setting = [&](const std::string& flag, const std::string& setting, const std::string& help) {
    command.add_option_function<double>(
        flag, [&train, setting](double value) { train.settings[setting] = value; }, help);
  };
  add_setting("--lr", "lr", "The learning rate; 0.001 by default");
  add_setting("--momentum", "momentum", "For sgd; 0 by default");
  add_setting("--weight-decay", "weight_decay", "0.01 for adamw and 0 for sgd by default");
  add_list(command, "--trainable", train.trainable, "Train only the weights that match a glob; repeatable");
  add_list(command, "--freeze", train.freeze, "Do not train the weights that match a glob; repeatable");
  command.add_flag("--training-mode", train.training_mode, "Switch every BatchNormalization and Dropout to training");
  command.add_flag("--no-untie", train.no_untie, "Keep uniform initializers shared among their uses");
}

void add_training(CLI::App& command, TrainArguments& train) {
  add_step(command, train);
  command.get_option("--loss")->required();
  add_list(command, "--validation", train.validation, "Data to evaluate after each epoch, given as for --data");
  command.add_option("--epochs", train.epochs, "Passes over the data")
      ->check(CLI::PositiveNumber)
      ->capture_default_str();
  command.add_option("--batch-size", train.batch_size, "By default the size that the model declares, or 32")
      ->check(CLI::PositiveNumber);
  command.add_flag("--no-shuffle", train.no_shuffle, "Take the examples in their own order");
  command.add_flag("-q,--quiet", train.quiet, "Show no progress");
}

int dispatch(int argc, char** argv) {
  CLI::App app("Trains and runs ONNX models.", "intaglio");
  app.set_version_flag("--version", "intaglio " INTAGLIO_VERSION);
  app.require_subcommand(1);
  CommonArguments common;
  TrainArguments training;
  BenchArguments timing;
  Names fetch;

  CLI::App& train_command = *app.add_subcommand("train", "Train a model, and save it for inference");
  add_common(train_command, common);
  add_training(train_command, training);
  train_command.get_option("--data")->required();
  train_command.add_option("-o,--output", common.output, "The ONNX file to write")->required();

  CLI::App& run_command = *app.add_subcommand("run", "Run a model on arrays");
  add_common(run_command, common);
  add_list(run_command, "--fetch", fetch, "A tensor to return in place of the model's outputs; repeatable");
  run_command.add_option("-o,--output", common.output, "An .npz file to write, or an .npy file for one result");

  CLI::App& bench_command =
      *app.add_subcommand("bench", "Time inference, or with --loss a training step, kernel by kernel");
  add_common(bench_command, common);
  add_step(bench_command, training);
  add_list(bench_command, "--shape", timing.shapes, "NAME=SIZE,SIZE,... for an input that is made up; repeatable");
  bench_command.add_option("--seconds", timing.seconds, "How long to go on calling")->capture_default_str();
  bench_command.add_option("--rows", timing.rows, "The most rows of the table")->capture_default_str();
  bench_command.add_option("--trace", timing.trace, "A JSON file to write, which Perfetto opens");

  app.add_subcommand("patterns", "List the named rewrites")->add_flag("--json", common.json, "Print the list as JSON");

  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kWrongUsage;
  }
  if (train_command.parsed()) {
    train(common, training);
  } else if (run_command.parsed()) {
    run(common, fetch);
  } else if (bench_command.parsed()) {
    bench(common, training, timing);
  } else {
    list_patterns(common.json);
  }
  return std::cout.flush() ? 0 : kFailure;
}

}  // namespace
}  // namespace intaglio::cli

int main(int argc, char** argv) {
  using namespace intaglio::cli;
  std::ignore = std::signal(SIGXFSZ, SIG_IGN);  // a limit on file size is then a failed write, like a full disk
  try {
    return dispatch(argc, argv);
  } catch (const std::exception& error) {
    std::cerr << "intaglio: " << error.what() << '\n';
    return dynamic_cast<const intaglio::OptionError*>(&error) ? kWrongUsage : kFailure;
  }
}
