#include "import/ops/families.h"

namespace intaglio {

void add_microsoft(OperatorRegistry& /*ops*/) {}

}  // namespace intaglio
