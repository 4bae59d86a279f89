#include "export/emitter.h"

#include <vector>

#include "base/element.h"
#include "base/text.h"
#include "intaglio/extend/operators.h"
#include "model/values.h"

namespace intaglio {
namespace {

/// The types for which an operator has long had a kernel in ONNX Runtime, or for float16 a conversion of its own.
TypeSet types_with_kernel(std::string_view name) {
  using enum DType;
  constexpr TypeSet kCommon = kIndices | one_of(Float16, Float32, Float64);
  constexpr TypeSet kPlain = kNumbers | kBool | kStrings;
  static const std::map<std::string_view, TypeSet> exceptions = [&] {
    std::map<std::string_view, TypeSet> table;
    const auto allow = [&](TypeSet types, std::initializer_list<std::string_view> names) {
      for (const std::string_view each : names) table[each] = types;
    };
    allow(kAny, {"Cast"});
    allow(kPlain, {"Identity", "Reshape", "Transpose", "Slice", "Concat", "Gather", "BitShift", "And", "Or", "Xor",
                   "Not", "BitwiseAnd", "BitwiseOr", "BitwiseXor"});
    allow(kCommon | kIntegers | kBool | kStrings, {"Expand"});
    allow(kCommon | kBool | kStrings, {"Equal"});
    allow(kCommon | kStrings, {"Where"});
    allow(kIndices | kStrings | one_of(Float32, Float64), {"ScatterElements"});
    // No wider type could stand in for this one.
    allow(kCommon | one_of(UInt64), {"Add", "Sub", "Mul", "Div", "Max", "Min", "Less", "LessOrEqual", "Abs", "Sign"});
    return table;
  }();
  const auto found = exceptions.find(name);
  return found == exceptions.end() ? kCommon : found->second;
}

DType stand_in_for(DType dtype) {
  return is_float(dtype) ? DType::Float32 : size_of(dtype) < sizeof(std::int32_t) ? DType::Int32 : DType::Int64;
}

}  // namespace

std::string ExportScope::fresh(std::string_view stem) {
  return proto::fresh_name(text("{}_{}", stem, taken.size()), taken);
}

std::vector<Written> Emitter::emit_several(std::string_view name, const std::vector<Written>& operands,
                                           std::vector<Written> results, const Attributes& attributes) {
  const DType dtype = operands.empty() ? DType::Undefined : operands[name == "Where" ? 1 : 0].dtype;
  if (dtype == DType::Undefined || types_with_kernel(name).has(dtype)) {
    append(name, operands, results, attributes);
    return results;
  }
  std::vector<Written> wide_operands = operands;
  std::vector<Written> wide_results = results;
  for (Written& x : wide_operands) x = x.dtype == dtype ? converted(x, stand_in_for(dtype)) : x;
  if (results[0].dtype == dtype) wide_results[0] = {"", stand_in_for(dtype)};
  append(name, wide_operands, wide_results, attributes);
  if (results[0].dtype == dtype) wide_results[0] = emit_several("Cast", {wide_results[0]}, {results[0]})[0];
  return wide_results;
}

Written Emitter::emit(std::string_view name, const std::vector<Written>& operands, const Attributes& attributes) {
  return emit_several(name, operands, {{"", operands[0].dtype}}, attributes)[0];
}

void Emitter::append(std::string_view name, const std::vector<Written>& operands, std::vector<Written>& results,
                     Attributes attributes) {
  if (name == "Cast") {
    const DType to = results[0].dtype;
    scope_.opset.need_for(operands[0].dtype);
    scope_.opset.need_for(to);
    attributes = {{"to", static_cast<std::int64_t>(to)}};
    if (kSmallFloats.has(to)) attributes.set("saturate", 0);
  }
  proto::Node& node = target_.nodes.emplace_back();
  node.op_type = name;
  for (const Written& operand : operands) node.inputs.push_back(operand.name);
  for (Written& result : results) {
    if (result.name.empty()) result.name = scope_.fresh(name);
    node.outputs.push_back(result.name);
  }
  for (const auto& [key, value] : attributes) node.attributes.push_back(proto::encode(key, value));
}

Written Emitter::converted(const Written& x, DType dtype) {
  Written& wide = widened_[x.name];
  if (wide.name.empty()) wide = emit_several("Cast", {x}, {{"", dtype}})[0];
  return wide;
}

Written Emitter::constant(const Tensor& tensor) {
  constexpr std::size_t kMostSharedBytes = 256;
  const bool is_shared = tensor.bytes() <= kMostSharedBytes && tensor.dtype() != DType::String;
  const std::string key =
      is_shared ? text("{}", tensor.type()).append(reinterpret_cast<const char*>(tensor.data()), tensor.bytes()) : "";
  if (const auto found = constants_.find(key); found != constants_.end()) return found->second;
  Written written{scope_.fresh("constant"), tensor.dtype()};
  scope_.opset.need_for(tensor.dtype());
  target_.initializers.push_back(proto::encode(written.name, tensor));
  if (is_shared) constants_[key] = written;
  return written;
}

proto::ValueInfo declared(const std::string& name, const Type& type) {
  return proto::encode({name, type.dtype, Dimensions(type.shape.begin(), type.shape.end())});
}

}  // namespace intaglio
