#include "import/ops/families.h"

namespace intaglio {

void add_attention(OperatorRegistry& /*ops*/) {}

}  // namespace intaglio
