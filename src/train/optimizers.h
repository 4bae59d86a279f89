#pragma once

#include <functional>

#include "intaglio/extend/ops.h"
#include "intaglio/optim.h"

namespace intaglio {

/// The float64 scalars from which an optimizer derives those of its update.
struct OptimizerScalars {
  std::function<Value(const std::string&)> setting;
  /// State that starts at 0. The rule replaces it by its next value.
  Value counter;
};

/// An optimizer as graph code: `update(weight, gradient, moments..., scalars...)` gives the next weight and moments.
struct UpdateRule {
  std::string_view name;
  const Op* update;
  /// They start at 0, and have the weight's type.
  Names moments;
  Values (*scalars)(OptimizerScalars&);
};

const UpdateRule& rule_of(const Optimizer& optimizer);

}  // namespace intaglio
