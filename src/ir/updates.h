// The common optimizer updates, as composites, so that a back end can run each as one kernel.
// Their last operand is a row of numbers, [1, kNumbers]. Each starts alike: the gradient is multiplied by `kScale`,
// `kDecay` times the weight is added to it, and if `kTaken` is 0 nothing changes.
#pragma once

#include "intaglio/extend/graph.h"

namespace intaglio::update {

/// `sgd_update(weight, gradient, velocity, numbers)` gives the next weight and velocity.
struct Sgd {
  static constexpr std::size_t kMoments = 1;
  /// The step is `kVelocityShare * velocity + kGradientShare * gradient`, which covers Nesterov's form too.
  enum Number : std::uint8_t {
    kTaken,
    kScale,
    kDecay,
    kRate,
    kMomentum,
    kIntake,
    kVelocityShare,
    kGradientShare,
    kNumbers
  };

  /// The results of a step that is taken.
  static Values formula(const Values& operands);
};

/// `adam_update(weight, gradient, mean, square, numbers)` gives the next weight, mean and mean square.
struct Adam {
  static constexpr std::size_t kMoments = 2;
  /// `kRate` and `kSquareCorrection` include the bias corrections. `kShrink` is the factor of decoupled decay.
  enum Number : std::uint8_t {
    kTaken,
    kScale,
    kDecay,
    kRate,
    kShrink,
    kMeanIntake,
    kSquareKeep,
    kSquareIntake,
    kSquareCorrection,
    kEpsilon,
    kNumbers
  };

  /// The results of a step that is taken. With a third moment, the greatest mean square so far, it is AMSGrad's.
  static Values formula(const Values& operands);
};

}  // namespace intaglio::update
