// What the files of ONNX Runtime's domain share.
#pragma once

#include "import/ops/families.h"

namespace intaglio {

inline Since microsoft() { return since(1, "com.microsoft"); }

/// An optional input with the type of the first.
inline InputRule optional_input(std::string name) { return {std::move(name), like(0), Arity::Optional}; }

/// `x` plus a bias along its last axis, if there is one.
Value plus_bias(Value x, Value bias);

struct RootMeanSquare {
  /// Both are wide.
  Value y, inverse;
};
/// `x` times `scale`, over the root of its mean square along the axes from `axis` on.
RootMeanSquare over_root_mean_square(Value x, Value scale, std::int64_t axis, double epsilon);

void add_microsoft_quantized(OperatorRegistry& ops);
void add_group_query_attention(OperatorRegistry& ops);

}  // namespace intaglio
