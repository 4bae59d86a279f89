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
  Importer importer(Mode mode, std::set<std::string> with_gradient = {});
  /// A feed that the model itself may not know of, such as a loss's target.
  Value feed(const std::string& name, DType item_dtype = DType::Undefined);
  Value state(const std::string& name);

 private:
  Value source(const Blueprint::NamedTensor& tensor);

  Engine& engine_;
  const TensorMap& feeds_;
  std::function<Tensors(const Cut&)> resolve_;
  std::map<std::string, Value> sources_;
};

}  // namespace intaglio
