#include "import/ops/families.h"

namespace intaglio {

void add_recurrent(OperatorRegistry& /*ops*/) {}

}  // namespace intaglio
