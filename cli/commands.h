// The commands, apart from the parsing of their flags. Wrong usage is an OptionError.
#pragma once

#include "intaglio/intaglio.h"

namespace intaglio::cli {

struct CommonArguments {
  std::string model;
  Names data;
  std::string output;
  SessionOptions session;
  bool json = false;
};

struct TrainArguments {
  Names validation;
  std::string loss;
  std::string prediction;
  std::string target;
  std::string optimizer = "adamw";
  Optimizer::Settings settings;
  std::int64_t epochs = 1;
  std::int64_t batch_size = 0;
  Names trainable;
  Names freeze;
  bool training_mode = false;
  bool no_shuffle = false;
  bool no_untie = false;
  bool quiet = false;
};

struct BenchArguments {
  Names shapes;
  double seconds = 2;
  std::size_t rows = 25;
  std::string trace;
};

void train(const CommonArguments& common, const TrainArguments& arguments);
void run(const CommonArguments& common, const Names& fetch);
/// With a loss it times training steps, and otherwise inference.
void bench(CommonArguments common, const TrainArguments& training, const BenchArguments& arguments);
void list_patterns(bool json);

/// Each argument is NAME=FILE, an archive of named arrays, or a bare array for a model with one input.
TensorMap load_data(const Names& arguments, const Model& model);
/// Each argument is NAME=SIZE,SIZE,... for an input of the model.
std::map<std::string, Shape> parse_shapes(const Names& arguments, const Model& model);

TrainingOptions training_options(const CommonArguments& common, const TrainArguments& arguments, const Model& model,
                                 const TensorMap& data);

}  // namespace intaglio::cli
