#pragma once

#include "import/importer.h"

namespace intaglio {

/// The name under which a program reads one tensor of a fed sequence.
std::string item_name(std::string_view feed, std::size_t item);

class Engine;

/// The graph of one request, while it is being built.
class Trace {
 public:
  Trace(Engine& engine, const TensorMap& feeds, std::function<Tensors(const Cut&)> resolve)
      : engine_(engine), feeds_(feeds), resolve_(std::move(resolve)) {}

  Graph graph;

  const TensorMap& feeds() const { return feeds_; }
  /// If an input that declares a batch of 1 was fed a larger one, makes the importer map the model over the examples,
  /// and returns true. `loss` is as in a MappedBatch.
  bool map_examples(const std::string& loss);
  /// Makes the importer read `value` in place of an initializer.
  void substitute(const std::string& name, Value value) { substitutes_[name] = value; }
  Importer importer(Mode mode, std::set<std::string> with_gradient = {});
  /// A feed that the model itself may not know of, such as a loss's target.
  Value feed(const std::string& name, DType item_dtype = DType::Undefined);
  Value state(const std::string& name);

 private:
  Value source(const Blueprint::NamedTensor& tensor);

  Engine& engine_;
  const TensorMap& feeds_;
  std::function<Tensors(const Cut&)> resolve_;
  std::map<std::string, Value> sources_, substitutes_;
  std::optional<MappedBatch> batch_;
};

}  // namespace intaglio
