#include "import/ops/families.h"

namespace intaglio {

void add_scattering(OperatorRegistry& /*ops*/) {}

}  // namespace intaglio
