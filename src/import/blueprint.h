#pragma once

#include <unordered_map>

#include "intaglio/extend/operators.h"
#include "intaglio/model.h"

namespace intaglio {

/// A model, checked and put in order. It holds all of importing that does not depend on shapes, so that it is done
/// once.
class Blueprint {
 public:
  static constexpr int kAbsent = -1;

  struct Operation {
    const Operator* op = nullptr;
    std::int64_t opset = 0;
    /// Numbers of tensors, or kAbsent.
    std::vector<int> inputs, outputs;
    Attributes attributes;
    std::shared_ptr<const Origin> origin;
    /// Its place in the file.
    int number = 0;
  };

  struct NamedTensor {
    std::string name;
    /// The operation that makes it. Absent for an input or an initializer.
    int maker = kAbsent;
    /// Undefined if only importing can tell.
    DType dtype = DType::Undefined;
    /// For an input of the model.
    std::optional<ValueInfo> declared;
    bool is_initializer = false;
    /// Whether a node of the model asks for its gradient.
    bool has_gradient = false;
  };

  /// `priorities` overrides the in-place priority of nodes, by their name or that of an output.
  explicit Blueprint(const Model& model, const std::map<std::string, double>& priorities = {});

  /// Each stands after the makers of its inputs.
  const std::vector<Operation>& operations() const { return operations_; }
  const std::vector<NamedTensor>& tensors() const { return tensors_; }
  /// The number of a tensor, or kAbsent.
  int find(const std::string& name) const;
  /// The number of a tensor. An unknown name is an error.
  int at(const std::string& name) const;

 private:
  int define(const std::string& name);
  void add_operations(const Model& model, const std::map<std::string, double>& priorities);
  void sort_operations();
  void check_types_known_at_load();

  std::vector<Operation> operations_;
  std::vector<NamedTensor> tensors_;
  std::unordered_map<std::string, int> numbers_;
};

}  // namespace intaglio
