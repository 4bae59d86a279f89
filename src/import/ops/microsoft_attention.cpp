#include "import/ops/families.h"

namespace intaglio {

void add_microsoft_attention(OperatorRegistry& /*ops*/) {}

}  // namespace intaglio
