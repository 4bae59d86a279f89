// SGD and AdamW with the same numbers for all weights.
#pragma once

#include <functional>

#include "intaglio/extend/ops.h"
#include "intaglio/optim.h"

namespace intaglio {

struct OptimizerScalars {
  std::function<Value(const std::string&)> setting;
  Value counter;
};

struct UpdateRule {
  const Op* update;
  Names moments;
  Values (*scalars)(OptimizerScalars&);
};

const UpdateRule& rule_of(const Optimizer& optimizer);

}  // namespace intaglio
