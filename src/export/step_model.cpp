#include "export/step_model.h"

#include <algorithm>
#include <map>
#include <optional>
#include <string>
#include <utility>

#include "export/spelling.h"
#include "ir/op.h"
#include "model/values.h"

namespace intaglio {
namespace {

constexpr std::string_view kStepsDone = "steps";

class StepExport {
 public:
  StepExport(Exporter exporter, const StepSources& sources) : exporter_(std::move(exporter)), sources_(sources) {
    for (const auto& [name, feed] : sources.feeds) exporter_.scope.taken.insert(name);
    for (const auto& [name, tensor] : sources.initializers) {
      if (!sources.state.contains(name) && is_weight(tensor)) frozen_[tensor.data()] = name;
    }
  }

  Model run(Graph step) && {
    step = with_public_names(std::move(step));
    proto::Graph& result = exporter_.result.graph;
    for (const auto& [name, feed] : sources_.feeds) {
      if (is_container(feed.dtype())) {
        fail<InputError>("an exported step cannot be fed {} as {}", quote(name), feed.dtype());
      }
      if (!exporter_.fixed.contains(name)) result.inputs.push_back(declared(name, feed.type()));
    }
    std::map<std::string, Value> next;
    for (const Graph::Output& update : std::exchange(step.updates, {})) next[public_name(update.name)] = update.value;
    for (const auto& [name, present] : state_) {
      Value value = next.contains(name) ? next[name] : step.state(name, present.type());
      if (name == counter_) value = value + 1;
      if (!exporter_.scope.taken.insert(name + ".next").second) {
        fail("the next value of {} cannot be named, since the model has a tensor {}", quote(name),
             quote(name + ".next"));
      }
      result.inputs.push_back(declared(name, present.type()));
      step.outputs.push_back({name + ".next", value});
    }
    for (const Graph::Output& output : step.outputs) {
      exporter_.scope.taken.insert(output.name);
      result.outputs.push_back(declared(output.name, output.value.type()));
    }
    exporter_.write(std::move(step));
    return std::move(exporter_).finish([&](const std::string& name) -> std::optional<Tensor> {
      if (state_.contains(name)) return state_.at(name);
      if (sources_.feeds.contains(name) || !sources_.initializers.contains(name)) return std::nullopt;
      return sources_.initializers.at(name);
    });
  }

 private:
  /// A weight keeps its name, and our own state loses its domain: ai.intaglio/setting/lr becomes setting/lr.
  const std::string& public_name(const std::string& own) {
    std::string& name = names_[own];
    if (!name.empty()) return name;
    name = own;
    if (!sources_.initializers.contains(own)) {
      if (name.starts_with(proto::kOwnDomain)) name.erase(0, proto::kOwnDomain.size() + 1);
      if (name.ends_with('/')) name.pop_back();
      name = proto::fresh_name(name, exporter_.scope.taken);
    }
    state_[name] = sources_.state.at(own).clone();
    return name;
  }

  Value random_key(Graph& graph) {
    if (counter_.empty()) counter_ = proto::fresh_name(std::string(kStepsDone), exporter_.scope.taken);
    state_[counter_] = Tensor::scalar(static_cast<std::int64_t>(sources_.steps_done));
    return spelled_random_bits(graph.constant(Tensor::scalar(sources_.seed)),
                               cast(graph.state(counter_, state_[counter_].type()), DType::UInt64),
                               exporter_.scope.opset);
  }

  Graph with_public_names(Graph step) {
    for (const auto& node : step.nodes()) {
      if (node->is(op::State)) node->attributes.set("name", public_name(node->attributes.string("name")));
    }
    return with_sources_replaced(std::move(step), [&](const Node& source) -> Value {
      if (source.is(op::Input) && source.attributes.string("name") == kRandomKey) return random_key(*source.graph);
      const auto weight =
          source.is(op::Constant) ? frozen_.find(source.attributes.tensor("value").data()) : frozen_.end();
      if (weight == frozen_.end() || sources_.initializers.at(weight->second).type() != source.type()) return {};
      return source.graph->state(weight->second, source.type());
    });
  }

  Exporter exporter_;
  const StepSources& sources_;
  /// The names of the weights that are not trained, by their data.
  std::map<const std::byte*, std::string> frozen_;
  /// From the session's names for its state to the file's.
  std::map<std::string, std::string> names_;
  /// By the file's names.
  TensorMap state_;
  /// The state that counts the steps, if the step draws random numbers.
  std::string counter_;
};

}  // namespace

Model step_model(Exporter exporter, Graph step, const StepSources& sources) {
  return StepExport(std::move(exporter), sources).run(std::move(step));
}

}  // namespace intaglio
