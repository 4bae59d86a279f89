#include "import/ops/families.h"

namespace intaglio {

void add_optimizers(OperatorRegistry& /*ops*/) {}

}  // namespace intaglio
