#include "import/ops/families.h"

namespace intaglio {

void add_ml(OperatorRegistry& /*ops*/) {}

}  // namespace intaglio
