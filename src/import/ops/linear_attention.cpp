#include "import/ops/families.h"

namespace intaglio {

void add_linear_attention(OperatorRegistry& /*ops*/) {}

}  // namespace intaglio
