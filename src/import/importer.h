#pragma once

#include <set>

#include "import/blueprint.h"

namespace intaglio {

/// Which mode BatchNormalization and Dropout are in.
enum class Mode : std::uint8_t { AsInFile, Training, Inference };

/// The input that holds a call's random key.
inline constexpr std::string_view kRandomKey = "ai.intaglio/random key";

struct ImportSettings {
  /// The value of an input or an initializer.
  std::function<Value(Graph&, const Blueprint::NamedTensor&)> source;
  /// The cut: gives the elements of a value that only running can tell.
  std::function<Tensor(Value)> resolve;
  Mode mode = Mode::AsInFile;
  /// More tensors whose gradient will be asked for.
  std::set<std::string> with_gradient;
};

class Call::Context {
 public:
  Context(Graph& target, ImportSettings how) : graph(target), settings(std::move(how)) {}

  Tensor known(Value value);
  Value random_key();

  Graph& graph;
  ImportSettings settings;
  /// Of the node that is being imported.
  std::int64_t random_stream = 0;

 private:
  std::unordered_map<int, Tensor> known_;
  Value random_key_;
};

/// Builds the graph of a model for one set of shapes. It imports only what the tensors that are asked for need.
class Importer {
 public:
  Importer(const Blueprint& blueprint, Graph& graph, ImportSettings settings);

  Graph& graph() const { return context_.graph; }
  Values values(const Names& names);
  Value value(const std::string& name) { return values({name})[0]; }

 private:
  Value operand(int tensor);
  void bind(int tensor, Value value);
  void import(const Blueprint::Operation& operation);

  const Blueprint& blueprint_;
  Call::Context context_;
  Values values_;
  std::vector<bool> is_imported_;
};

}  // namespace intaglio
