#include "bindings.h"

namespace intaglio::python {
namespace {

std::vector<Metrics> fit(TrainingSession& self, const nb::dict& arrays, std::int64_t batch_size, std::int64_t epochs,
                         bool shuffle, const nb::dict& validation,
                         const std::function<void(std::int64_t, std::int64_t, std::int64_t, double)>& on_step) {
  const TensorMap data = to_tensors(arrays);
  // Calling into Python after each step is also what lets Ctrl-C through.
  const FitOptions options{batch_size, epochs, shuffle, to_tensors(validation),
                           [&](const Progress& at) { on_step(at.epoch, at.step, at.steps_in_epoch, at.loss); }};
  return without_gil([&] { return self.fit(data, options); });
}

}  // namespace

void bind_fit([[maybe_unused]] nb::module_& module, nb::class_<TrainingSession>& session) {
  session.def("fit", fit).def("evaluate", [](TrainingSession& self, const nb::dict& arrays, std::int64_t batch_size) {
    const TensorMap data = to_tensors(arrays);
    return without_gil([&] { return self.evaluate(data, batch_size); });
  });
}

}  // namespace intaglio::python
