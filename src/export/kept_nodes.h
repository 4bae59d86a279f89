// Where primitives cannot say what a node does, as after NonZero, the export keeps the model's own nodes.
#pragma once

#include <map>
#include <vector>

#include "export/exporter.h"

namespace intaglio {

class KeptNodes {
 public:
  /// The model has no local functions, and the blueprint is its own.
  KeptNodes(const proto::Model& model, const Blueprint& blueprint) : model_(model), blueprint_(blueprint) {}

  /// Keeps the node of the main graph that has or holds this origin, and those that follow from it. Returns false if
  /// that is impossible, since one of them is no standard node.
  bool keep(const Origin* origin);
  /// The tensors that the other nodes must make: the model's outputs, and what the kept nodes read.
  Names wanted() const;
  /// Appends them, in the form that the exporter's opset has for them.
  void write(Exporter& exporter) const;

 private:
  /// Those that the outputs depend on, in their order.
  std::vector<const Blueprint::Operation*> needed() const;
  bool is_kept(int tensor) const;

  const proto::Model& model_;
  const Blueprint& blueprint_;
  /// By the number of an operation.
  std::vector<bool> is_kept_ = std::vector<bool>(blueprint_.operations().size());
};

}  // namespace intaglio
