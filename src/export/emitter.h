#pragma once

#include <map>
#include <string>
#include <string_view>
#include <unordered_set>
#include <utility>

#include "export/standard.h"
#include "model/proto.h"

namespace intaglio {

/// What all graphs of one file share.
struct ExportScope {
  Opset opset;
  /// The names of tensors. It starts with the user's.
  std::unordered_set<std::string> taken;

  std::string fresh(std::string_view stem);
};

/// A tensor of the file.
struct Written {
  std::string name;
  DType dtype = DType::Undefined;
};

/// Appends nodes to one ONNX graph.
class Emitter {
 public:
  Emitter(ExportScope& scope, proto::Graph& target) : scope_(scope), target_(target) {}

  /// Where runtimes have no kernel for the type of the operands, the node stands between casts. A result that has no
  /// name yet gets one.
  std::vector<Written> emit_several(std::string_view name, const std::vector<Written>& operands,
                                    std::vector<Written> results, const Attributes& attributes = {});
  /// For a result of the first operand's type.
  Written emit(std::string_view name, const std::vector<Written>& operands, const Attributes& attributes = {});

  Written constant(const Tensor& tensor);
  Written ints(const Ints& values) { return constant(Tensor({std::ssize(values)}, values)); }

 private:
  void append(std::string_view name, const std::vector<Written>& operands, std::vector<Written>& results,
              Attributes attributes);
  Written converted(const Written& x, DType dtype);

  ExportScope& scope_;
  proto::Graph& target_;
  /// The small constants, by their type and bytes.
  std::map<std::string, Written> constants_;
  std::map<std::string, Written> widened_;
};

proto::ValueInfo declared(const std::string& name, const Type& type);

}  // namespace intaglio
