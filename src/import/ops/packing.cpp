#include "import/ops/families.h"

namespace intaglio {

void add_packing(OperatorRegistry& /*ops*/) {}

}  // namespace intaglio
