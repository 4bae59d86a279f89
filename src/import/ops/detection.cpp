#include "import/ops/families.h"

namespace intaglio {

void add_detection(OperatorRegistry& /*ops*/) {}

}  // namespace intaglio
