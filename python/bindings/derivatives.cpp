#include "bindings.h"

namespace intaglio::python {

void bind_derivatives(nb::module_& module) {
  module.def("grad", [](const Model& model, const std::string& of, const Names& wrt, const std::string& grad_output,
                        const Names& names) { return grad(model, {of, wrt, grad_output, names}); });
}

}  // namespace intaglio::python
