#include "bindings.h"

namespace intaglio::python {

void bind_data(nb::module_& module) {
  module.def("load_array", [](const std::filesystem::path& path) { return to_array(load_array(path)); });
}

}  // namespace intaglio::python
