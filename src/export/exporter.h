// What exporting a model and exporting a training step have in common.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "export/emitter.h"
#include "export/lower.h"
#include "import/importer.h"

namespace intaglio {

class Exporter {
 public:
  /// No new tensor gets a name that `source` uses.
  Exporter(proto::Model source, std::optional<std::int64_t> opset, Derive derive);

  /// Answers a cut from `fixed`. One that depends on anything else is Inexpressible.
  Tensors resolve(const Cut& cut);
  /// Appends the graph's nodes to the result.
  void write(Graph graph);
  /// Adds the initializers that `find` has for the tensors that are read but not made, and completes the file.
  Model finish(const std::function<std::optional<Tensor>(const std::string&)>& find) &&;

  ExportScope scope;
  /// The inputs and the state whose values are known now. Such an input is written as a constant.
  TensorMap fixed;
  Precision precision = Precision::Native;
  proto::Model result;

 private:
  Derive derive_;
};

/// Whether an initializer is worth keeping whole and under its name, rather than open to folding.
bool is_weight(const Tensor& initializer);

/// Replaces each input, state or constant for which `replacement` gives a value.
Graph with_sources_replaced(Graph graph, const std::function<Value(const Node&)>& replacement);

}  // namespace intaglio
