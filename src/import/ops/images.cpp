#include "import/ops/families.h"

namespace intaglio {

void add_images(OperatorRegistry& /*ops*/) {}

}  // namespace intaglio
