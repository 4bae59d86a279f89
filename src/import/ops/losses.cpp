#include "import/ops/families.h"

namespace intaglio {

void add_losses(OperatorRegistry& /*ops*/) {}

}  // namespace intaglio
