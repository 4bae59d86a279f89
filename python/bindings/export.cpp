#include "bindings.h"

namespace intaglio::python {

void bind_export(nb::module_& module, nb::class_<TrainingSession>& session) {
  module.def("export_model", [](const Model& model, const std::map<std::string, Shape>& shapes,
                                const std::map<std::string, std::vector<Shape>>& sequences, const nb::dict& constants,
                                std::optional<std::int64_t> opset) {
    const ExportOptions options{shapes, sequences, to_tensors(constants), opset};
    return without_gil([&] { return export_model(model, options); });
  });
  session.def("export_step", [](const TrainingSession& self, const nb::dict& arrays, bool anchors,
                                const nb::dict& constants, std::optional<std::int64_t> opset) {
    const TensorMap feeds = to_tensors(arrays);
    const StepExportOptions options{anchors, to_tensors(constants), opset};
    return without_gil([&] { return self.export_step(feeds, options); });
  });
}

}  // namespace intaglio::python
