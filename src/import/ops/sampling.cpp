#include "import/ops/families.h"

namespace intaglio {

void add_sampling(OperatorRegistry& /*ops*/) {}

}  // namespace intaglio
