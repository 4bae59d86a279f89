#include "inspection.h"

#include "base/layout.h"
#include "base/text.h"
#include "model/values.h"
#include "objective.h"

namespace intaglio::cli {
namespace {

void read_contents(const Model& model, Inspection& facts) {
  proto::Model content = model.content();
  facts.producer = content.producer_name;
  facts.inputs = model.inputs();
  facts.outputs = model.outputs();
  for (const proto::Opset& opset : content.opsets) {
    facts.opsets[proto::canonical_domain(opset.domain).empty() ? "ai.onnx" : opset.domain] = opset.version;
  }
  for (const proto::Tensor& tensor : content.graph.initializers) {
    facts.weights.push_back(
        {tensor.name, {proto::dtype_numbered(tensor.data_type), tensor.dims}, "nothing is trained"});
  }
  std::vector<std::vector<proto::Node>*> lists{&content.graph.nodes};
  for (proto::Function& function : content.functions) lists.push_back(&function.nodes);
  for (std::vector<proto::Node>* outer : std::vector(lists)) {
    for (proto::Graph* graph : proto::subgraphs(*outer)) lists.push_back(&graph->nodes);
  }
  for (const std::vector<proto::Node>* nodes : lists) {
    for (const proto::Node& node : *nodes) {
      ++facts.operators[(proto::canonical_domain(node.domain).empty() ? "" : node.domain + ".") + node.op_type];
    }
  }
}

/// The trainer may have weights that the file has not, such as adapters.
void read_choice(const TrainingSession& trainer, Inspection& facts) {
  facts.weights.clear();
  for (const auto& [name, tensor] : trainer.weights()) {
    const auto frozen = trainer.frozen().find(name);
    facts.weights.push_back({name, tensor.type(), frozen == trainer.frozen().end() ? "" : frozen->second});
  }
}

TrainingOptions options_for_inspection(const CommonArguments& common, const TrainArguments& training,
                                       const Model& model, const TensorMap& feeds, Inspection& facts) {
  if (!training.losses.empty()) {
    const bool needs_data = !LossRequest(training, model).targets().empty();
    if (!needs_data || !common.data.empty()) return training_options(common, training, model, feeds);
  }
  const auto output = std::ranges::find_if(facts.outputs, [](const ValueInfo& each) {
    return is_float(each.dtype) || each.dtype == DType::Maps || each.dtype == DType::Undefined;
  });
  if (training.prediction.empty() && output == facts.outputs.end()) fail("no output is floating-point");
  facts.summed_output = training.prediction.empty() ? output->name : training.prediction;
  return step_options(common, training, facts.summed_output);
}

}  // namespace

Inspection inspection_of(const CommonArguments& common, const TrainArguments& training, const Names& shapes) {
  const Model model = model_for(common, training);
  Inspection facts;
  read_contents(model, facts);

  // What the user asked for must work. What was only guessed may fail, and the rest is still worth knowing.
  const bool has_feeds = !shapes.empty() || !common.data.empty();
  const bool has_limit = !common.session.memory_limit.is_automatic();
  const bool asks_training = !training.losses.empty() || training.training.trainable ||
                             !training.training.freeze.empty() || !training.lora.targets.empty();
  const auto attempt = [](std::string& problem, bool is_asked_for, const std::function<void()>& work) {
    try {
      work();
    } catch (const Error& error) {
      if (is_asked_for) throw;
      problem = error.what();
    }
  };
  // The figures are those of the model, not of this machine.
  CommonArguments options = common;
  if (!has_limit) options.session.memory_limit = "none";

  TensorMap feeds;
  attempt(facts.inference.problem, has_feeds || has_limit, [&] {
    feeds = feeds_for(model, common, shapes);
    TensorMap inputs;
    for (const ValueInfo& input : facts.inputs) {
      if (feeds.contains(input.name)) facts.shapes[input.name] = (inputs[input.name] = feeds[input.name]).shape();
    }
    facts.inference.report = InferenceSession(model, options.session).plan({}, inputs);
  });
  attempt(facts.training.problem, asks_training, [&] {
    TrainingSession trainer(model, options_for_inspection(options, training, model, feeds, facts));
    read_choice(trainer, facts);
    facts.training.report = trainer.plan(feeds);
  });
  return facts;
}

}  // namespace intaglio::cli
