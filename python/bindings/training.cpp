#include "bindings.h"

namespace intaglio::python {
namespace {

void create_trainer(TrainingSession* self, const Model& model, const SessionOptions& session, const Loss& loss,
                    const Optimizer& optimizer, const Names& anchors, const std::optional<Names>& trainable,
                    const Names& freeze, std::optional<bool> training_mode, bool untie,
                    const std::function<void(const std::string&)>& on_notice) {
  const TrainingOptions options{loss,
                                optimizer,
                                anchors,
                                trainable,
                                freeze,
                                training_mode,
                                untie,
                                on_notice,
                                session.device,
                                session.threads,
                                session.patterns,
                                session.seed,
                                session.in_place_priority,
                                session.profile};
  without_gil([&] { new (self) TrainingSession(model, options); });
}

}  // namespace

void bind_training([[maybe_unused]] nb::module_& module, nb::class_<TrainingSession>& session) {
  const nb::call_guard<nb::gil_scoped_release> unlocked;
  session
      .def("__init__", create_trainer, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none(),
           nb::arg(), nb::arg().none(), nb::arg(), nb::arg())
      .def("step",
           [](TrainingSession& self, const nb::dict& arrays) {
             const TensorMap feeds = to_tensors(arrays);
             return to_arrays(without_gil([&] { return self.step(feeds); }));
           })
      .def("trainable", &TrainingSession::trainable)
      .def("frozen", &TrainingSession::frozen)
      .def("weights",
           [](const TrainingSession& self) { return to_arrays(without_gil([&] { return self.weights(); })); })
      .def("set_weights",
           [](TrainingSession& self, const nb::dict& arrays) {
             const TensorMap weights = to_tensors(arrays);
             without_gil([&] { self.set_weights(weights); });
           })
      .def("model", &TrainingSession::model, unlocked)
      .def("report", [](const TrainingSession& self) { return to_dict(self.report()); });
}

}  // namespace intaglio::python
