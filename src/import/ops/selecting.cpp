#include "import/ops/families.h"

namespace intaglio {

void add_selecting(OperatorRegistry& /*ops*/) {}

}  // namespace intaglio
