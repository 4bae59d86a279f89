// The common optimizer updates, as composites, so that a back end can run each as one kernel.
#pragma once

#include <cstddef>
#include <cstdint>

namespace intaglio::update {

/// `sgd_update(weight, gradient, velocity, scalars...)` gives the next weight and velocity.
struct Sgd {
  static constexpr std::size_t kMoments = 1;
  /// The step is `kVelocityShare * velocity + kGradientShare * gradient`, which covers Nesterov's form too.
  enum Scalar : std::uint8_t { kRate, kDecay, kMomentum, kIntake, kVelocityShare, kGradientShare, kScalars };
};

/// `adam_update(weight, gradient, mean, square, scalars...)` gives the next weight, mean and mean square.
struct Adam {
  static constexpr std::size_t kMoments = 2;
  /// `kRate` and `kSquareCorrection` include the bias corrections. `kShrink` is the factor of decoupled decay.
  enum Scalar : std::uint8_t {
    kRate,
    kShrink,
    kMeanIntake,
    kSquareKeep,
    kSquareIntake,
    kSquareCorrection,
    kEpsilon,
    kScalars
  };
};

}  // namespace intaglio::update
