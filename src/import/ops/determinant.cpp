#include "import/ops/families.h"

namespace intaglio {

void add_determinant(OperatorRegistry& /*ops*/) {}

}  // namespace intaglio
