// PopART's domain, in which every operator is at version 1.
#include "import/ops/families.h"

namespace intaglio {

void add_graphcore(OperatorRegistry& ops) {
  const Since graphcore = since(1, "ai.graphcore");
  const Definition unary{.inputs = {{"input", one_of(DType::Float16, DType::Float32)}}};
  ops.add("Expm1", graphcore, unary, just(op::Expm1));
  ops.add("Log1p", graphcore, unary, just(op::Log1p));
}

}  // namespace intaglio
