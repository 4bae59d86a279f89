#include "import/ops/families.h"

namespace intaglio {

void add_signals(OperatorRegistry& /*ops*/) {}

}  // namespace intaglio
