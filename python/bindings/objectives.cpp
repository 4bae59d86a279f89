#include "bindings.h"

namespace intaglio::python {

void bind_objectives(nb::module_& module) {
  nb::class_<Loss>(module, "Loss").def(nb::init<std::string>());
  module.def("cross_entropy",
             [](const std::string& logits, const std::string& labels, std::int64_t axis, std::int64_t ignore_index,
                bool shift) { return losses::CrossEntropy(logits, labels, {axis, ignore_index, shift}); });
  module.def("mean_squared_error", losses::MeanSquaredError);
  nb::class_<Optimizer>(module, "Optimizer")
      .def("get", &Optimizer::get)
      .def("set", &Optimizer::set)
      .def("settings", &Optimizer::settings);
  module.def("sgd", [](double lr, double momentum, double dampening, double weight_decay, bool nesterov) {
    return optim::SGD({lr, momentum, dampening, weight_decay, nesterov});
  });
  module.def("adamw", [](double lr, std::pair<double, double> betas, double eps, double weight_decay) {
    return optim::AdamW({lr, betas, eps, weight_decay});
  });
}

}  // namespace intaglio::python
