#pragma once

#include <functional>

#include "intaglio/tensor.h"

namespace intaglio {

using Metrics = std::map<std::string, double>;

struct Progress {
  /// They count from 1.
  std::int64_t epoch = 0, step = 0;
  std::int64_t epochs = 0, steps_in_epoch = 0;
  /// The mean over this epoch so far.
  double loss = 0;
};

struct FitOptions {
  /// 0 takes the size that the model declares, or else 32.
  std::int64_t batch_size = 0;
  std::int64_t epochs = 1;
  bool shuffle = true;
  /// Evaluated after each epoch.
  TensorMap validation;
  std::function<void(const Progress&)> on_step;
  std::function<void(const Metrics&)> on_epoch;
};

}  // namespace intaglio
