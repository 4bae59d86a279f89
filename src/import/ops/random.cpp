#include "import/ops/families.h"

namespace intaglio {

void add_random(OperatorRegistry& /*ops*/) {}

}  // namespace intaglio
