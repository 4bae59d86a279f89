#include "import/ops/families.h"

namespace intaglio {

void add_sequences(OperatorRegistry& /*ops*/) {}

}  // namespace intaglio
