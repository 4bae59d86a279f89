#include "bindings.h"

namespace intaglio::python {
namespace {

using Priorities = std::map<std::string, double>;
using Switches = std::map<std::string, bool>;

nb::dict to_dict(const Report& report) {
  nb::dict fields;
  fields["kernels"] = report.kernels;
  fields["host_kernels"] = report.host_kernels;
  fields["cuts"] = report.cuts;
  fields["arena_bytes"] = report.arena_bytes;
  fields["arena_lower_bound"] = report.arena_lower_bound;
  fields["scratch_bytes"] = report.scratch_bytes;
  fields["in_place"] = report.in_place;
  fields["patterns"] = report.patterns;
  fields["compile_seconds"] = report.compile_seconds;
  fields["compilations"] = report.compilations;
  fields["target"] = report.target;
  nb::list profile;
  for (const KernelProfile& kernel : report.profile) {
    nb::dict row;
    row["name"] = kernel.name;
    row["nodes"] = kernel.nodes;
    row["start_seconds"] = kernel.start_seconds;
    row["seconds"] = kernel.seconds;
    row["flops"] = kernel.flops;
    row["bytes"] = kernel.bytes;
    profile.append(row);
  }
  fields["profile"] = profile;
  return fields;
}

void bind_inference(nb::module_& module) {
  nb::class_<PatternInfo>(module, "PatternInfo")
      .def_ro("name", &PatternInfo::name)
      .def_ro("description", &PatternInfo::description)
      .def_ro("enabled", &PatternInfo::enabled)
      .def_ro("mandatory", &PatternInfo::mandatory)
      .def_ro("aliases", &PatternInfo::aliases);
  module.def("patterns", patterns);
  module.def("operators", [] {
    nb::list rows;
    for (const OperatorInfo& op : operators()) {
      rows.append(nb::make_tuple(op.domain, op.name, op.since, op.runs, static_cast<int>(op.gradient), op.note));
    }
    return rows;
  });
  nb::class_<SessionOptions>(module, "SessionOptions")
      .def("__init__", [](SessionOptions* self, const std::string& device, int threads, const std::string& level,
                          const Switches& switches, std::uint64_t seed, const Priorities& priorities, bool profile) {
        new (self) SessionOptions{device, threads, {level, switches}, seed, priorities, profile};
      });
  nb::class_<InferenceSession>(module, "InferenceSession")
      .def(nb::init<const Model&, const SessionOptions&>(), nb::call_guard<nb::gil_scoped_release>())
      .def("run",
           [](const InferenceSession& self, const Names& outputs, const nb::dict& arrays) {
             const TensorMap feeds = to_tensors(arrays);
             nb::list results;
             for (const Tensor& result : without_gil([&] { return self.run(outputs, feeds); })) {
               results.append(to_array(result));
             }
             return results;
           })
      .def("run_into",
           [](const InferenceSession& self, const nb::dict& outputs, const nb::dict& arrays) {
             const TensorMap buffers = to_buffers(outputs);
             const TensorMap feeds = to_tensors(arrays);
             without_gil([&] { self.run_into(buffers, feeds); });
           })
      .def("get_inputs", &InferenceSession::get_inputs)
      .def("get_outputs", &InferenceSession::get_outputs)
      .def("report", [](const InferenceSession& self) { return to_dict(self.report()); });
}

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

std::vector<Metrics> fit(TrainingSession& self, const nb::dict& arrays, std::int64_t batch_size, std::int64_t epochs,
                         bool shuffle, const nb::dict& validation,
                         const std::function<void(std::int64_t, std::int64_t, std::int64_t, double)>& on_step) {
  const TensorMap data = to_tensors(arrays);
  // Calling into Python after each step is also what lets Ctrl-C through.
  const FitOptions options{batch_size, epochs, shuffle, to_tensors(validation),
                           [&](const Progress& at) { on_step(at.epoch, at.step, at.steps_in_epoch, at.loss); }};
  return without_gil([&] { return self.fit(data, options); });
}

void bind_training(nb::module_& module) {
  const nb::call_guard<nb::gil_scoped_release> unlocked;
  nb::class_<TrainingSession>(module, "TrainingSession")
      .def("__init__", create_trainer, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none(),
           nb::arg(), nb::arg().none(), nb::arg(), nb::arg())
      .def("step",
           [](TrainingSession& self, const nb::dict& arrays) {
             const TensorMap feeds = to_tensors(arrays);
             return to_arrays(without_gil([&] { return self.step(feeds); }));
           })
      .def("fit", fit)
      .def("evaluate",
           [](TrainingSession& self, const nb::dict& arrays, std::int64_t batch_size) {
             const TensorMap data = to_tensors(arrays);
             return without_gil([&] { return self.evaluate(data, batch_size); });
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

}  // namespace

void bind_sessions(nb::module_& module) {
  bind_inference(module);
  bind_objectives(module);
  bind_training(module);
}

}  // namespace intaglio::python
