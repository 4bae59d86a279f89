#include "import/ops/families.h"

namespace intaglio {

void add_strings(OperatorRegistry& /*ops*/) {}

}  // namespace intaglio
