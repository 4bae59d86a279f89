#pragma once

#include "collectives/chain.h"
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
  /// Set if other processes take part.
  std::optional<collectives::Chain> chain;
  /// Unless it is empty, the order that nodes should run in.
  std::vector<Node*> order;
  /// May refuse a cut.
  std::function<void(const Cut&)> check_cut;

  /// Once they are narrowed, only their types are right.
  const TensorMap& feeds() const { return narrowed_ ? narrowed_->feeds : feeds_; }
  /// From here on, feeds of `rows` rows give only `size` of them.
  void narrow(std::int64_t rows, std::int64_t begin, std::int64_t size);
  /// If an input that declares a batch of 1 was fed a larger one, makes the importer map the model over the examples,
  /// with a notice. `loss` is as in a MappedBatch.
  void map_examples(const std::string& loss);
  /// Makes the importer read `value` in place of an initializer.
  void substitute(const std::string& name, Value value) { substitutes_[name] = value; }
  /// The outcome of a cut.
  Tensors resolve(Cut cut) const;
  Importer importer(Mode mode, std::set<std::string> with_gradient = {});
  /// A feed that the model itself may not know of, such as a loss's target.
  Value feed(const std::string& name, DType item_dtype = DType::Undefined);
  Value state(const std::string& name);

 private:
  struct Narrowed {
    TensorMap feeds;
    std::int64_t begin = 0;
  };

  Value whole_feed(const std::string& name, DType item_dtype);
  Value source(const Blueprint::NamedTensor& tensor);

  Engine& engine_;
  const TensorMap& feeds_;
  std::function<Tensors(const Cut&)> resolve_;
  std::map<std::string, Value> sources_, substitutes_;
  std::optional<MappedBatch> batch_;
  std::optional<Narrowed> narrowed_;
};

}  // namespace intaglio
