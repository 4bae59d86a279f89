#pragma once

#include <string>
#include <utility>

#include "intaglio/attributes.h"

namespace intaglio {

/// What training minimises. Make one with a function of `losses`, or from the name of a tensor, which is summed.
struct Loss {
  enum class Kind : std::uint8_t { Tensor, CrossEntropy, MeanSquaredError };

  Loss() = default;
  Loss(std::string tensor) : prediction(std::move(tensor)) {}  // NOLINT(google-explicit-constructor)
  Loss(const char* tensor) : prediction(tensor) {}             // NOLINT(google-explicit-constructor)

  Kind kind = Kind::Tensor;
  /// A tensor of the model.
  std::string prediction;
  /// The feed that holds the target, or a tensor of the model.
  std::string target;
  Attributes settings;
};

// NOLINTBEGIN(readability-identifier-naming): they are named as in Python
namespace losses {

struct CrossEntropyOptions {
  /// The axis of the classes.
  std::int64_t axis = -1;
  /// A label that counts neither in the sum nor in the mean's divisor.
  std::int64_t ignore_index = -100;
  /// Whether each position predicts the label of the next one.
  bool shift = false;
};

/// The mean cross-entropy of logits against integer labels.
Loss CrossEntropy(std::string logits, std::string labels, const CrossEntropyOptions& options = {});
Loss MeanSquaredError(std::string prediction, std::string target);

}  // namespace losses
// NOLINTEND(readability-identifier-naming)

}  // namespace intaglio
