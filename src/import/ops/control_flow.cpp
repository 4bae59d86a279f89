#include "import/ops/families.h"

namespace intaglio {

void add_control_flow(OperatorRegistry& /*ops*/) {}

}  // namespace intaglio
