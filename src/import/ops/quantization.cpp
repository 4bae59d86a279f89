#include "import/ops/families.h"

namespace intaglio {

void add_quantization(OperatorRegistry& /*ops*/) {}

}  // namespace intaglio
