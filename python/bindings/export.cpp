#include "bindings.h"

namespace intaglio::python {

void bind_export(nb::module_& /*module*/, nb::class_<TrainingSession>& /*session*/) {}

}  // namespace intaglio::python
