#include "model/values.h"

#include <cstring>

#include "base/text.h"

namespace intaglio::proto {
namespace {

/// Typed fields hold each element in the low bytes of a wider integer.
template <class T>
intaglio::Tensor from_typed_field(const intaglio::Type& type, const std::vector<T>& field) {
  if (std::ssize(field) != element_count(type.shape)) {
    fail("{} has {} elements, but {} are stored", type, element_count(type.shape), field.size());
  }
  intaglio::Tensor tensor = intaglio::Tensor::empty(type);
  const std::size_t size = size_of(type.dtype);
  for (std::size_t i = 0; i < field.size(); ++i) std::memcpy(tensor.data() + (i * size), &field[i], size);
  return tensor;
}

intaglio::Tensor elements_of(const Tensor& message) {
  const intaglio::Type type{dtype_numbered(message.data_type), message.dims};
  if (!is_supported(type.dtype)) fail("the element type {} is not supported", type.dtype);
  if (const std::optional<Bytes>& raw = message.raw_data) {
    if (raw->view.size() != type.bytes()) {
      fail("{} takes {} bytes, but {} are stored", type, type.bytes(), raw->view.size());
    }
    return intaglio::Tensor::borrow(type, raw->view.data(), raw->owner);
  }
  if (message.is_external()) fail("its data is in another file; load the model by its path, so that it can be found");
  switch (type.dtype) {
    case DType::Float32: return from_typed_field(type, message.float_data);
    case DType::Float64: return from_typed_field(type, message.double_data);
    case DType::Int64: return from_typed_field(type, message.int64_data);
    case DType::UInt32:
    case DType::UInt64: return from_typed_field(type, message.uint64_data);
    default: return from_typed_field(type, message.int32_data);
  }
}

/// The first files did not say which kind an attribute has.
std::int64_t kind_by_content(const Attribute& message) {
  if (message.f) return Attribute::kFloat;
  if (message.i) return Attribute::kInt;
  if (message.s) return Attribute::kString;
  if (message.t) return Attribute::kTensor;
  if (!message.floats.empty()) return Attribute::kFloats;
  return message.strings.empty() ? Attribute::kInts : Attribute::kStrings;
}

}  // namespace

DType dtype_numbered(std::int64_t number) {
  return number > 0 && number < 256 ? static_cast<DType>(number) : DType::Undefined;
}

intaglio::Tensor decode(const Tensor& message) {
  return located([&] { return "tensor " + quote(message.name); }, [&] { return elements_of(message); });
}

intaglio::Attribute decode(const Attribute& message) {
  switch (message.kind != 0 ? message.kind : kind_by_content(message)) {
    case Attribute::kFloat: return double{message.f.value_or(0)};
    case Attribute::kInt: return message.i.value_or(0);
    case Attribute::kString: return message.s.value_or("");
    case Attribute::kTensor: return decode(message.t.value_or(Tensor{}));
    case Attribute::kFloats: return Reals(message.floats.begin(), message.floats.end());
    case Attribute::kInts: return message.ints;
    case Attribute::kStrings: return message.strings;
    default: fail("the attribute {} is of a kind that is not supported", quote(message.name));
  }
}

intaglio::ValueInfo decode(const ValueInfo& message) {
  intaglio::ValueInfo info{.name = message.name};
  if (!message.type || !message.type->tensor) return info;
  const TensorType& type = *message.type->tensor;
  info.dtype = dtype_numbered(type.elem_type);
  if (!type.shape) return info;
  Dimensions& shape = info.shape.emplace();
  for (const Dimension& dim : type.shape->dims) {
    intaglio::Dimension& size = shape.emplace_back();
    if (dim.value && *dim.value >= 0) size = *dim.value;
    if (!dim.name.empty()) size = dim.name;
  }
  return info;
}

void set_elements(Tensor& message, const intaglio::Tensor& tensor) {
  message.dims = tensor.shape();
  message.data_type = static_cast<std::int64_t>(tensor.dtype());
  message.raw_data = Bytes::of(tensor);
  message.float_data = std::vector<float>();
  message.double_data = std::vector<double>();
  message.int32_data = message.int64_data = message.uint64_data = Ints();
}

Tensor encode(std::string name, const intaglio::Tensor& tensor) {
  Tensor message;
  message.name = std::move(name);
  set_elements(message, tensor);
  return message;
}

Attribute encode(std::string name, const intaglio::Attribute& attribute) {
  Attribute message;
  message.name = std::move(name);
  if (const auto* value = std::get_if<std::int64_t>(&attribute)) message.i = *value;
  if (const auto* value = std::get_if<double>(&attribute)) message.f = static_cast<float>(*value);
  if (const auto* value = std::get_if<std::string>(&attribute)) message.s = *value;
  if (const auto* value = std::get_if<intaglio::Tensor>(&attribute)) message.t = encode("", value->clone());
  if (const auto* values = std::get_if<Ints>(&attribute)) message.ints = *values;
  if (const auto* values = std::get_if<Reals>(&attribute)) message.floats.assign(values->begin(), values->end());
  if (const auto* values = std::get_if<Names>(&attribute)) message.strings = *values;
  message.kind = std::holds_alternative<Reals>(attribute)   ? Attribute::kFloats
                 : std::holds_alternative<Names>(attribute) ? Attribute::kStrings
                                                            : static_cast<Attribute::Kind>(kind_by_content(message));
  return message;
}

ValueInfo encode(const intaglio::ValueInfo& info) {
  ValueInfo message;
  message.name = info.name;
  if (info.dtype == DType::Undefined) return message;
  TensorType& type = message.type.emplace().tensor.emplace();
  type.elem_type = static_cast<std::int64_t>(info.dtype);
  if (!info.shape) return message;
  std::vector<Dimension>& dims = type.shape.emplace().dims;
  for (const intaglio::Dimension& size : *info.shape) {
    Dimension& dim = dims.emplace_back();
    if (const auto* number = std::get_if<std::int64_t>(&size)) dim.value = *number;
    if (const auto* name = std::get_if<std::string>(&size)) dim.name = *name;
  }
  return message;
}

std::string_view canonical_domain(std::string_view domain) { return domain == "ai.onnx" ? "" : domain; }

std::int64_t opset_version(const Model& model, std::string_view domain) {
  for (const Opset& opset : model.opsets) {
    if (canonical_domain(opset.domain) == canonical_domain(domain)) return opset.version;
  }
  return model.opsets.empty() && canonical_domain(domain).empty() ? 1 : 0;
}

void import_domain(Model& model, std::string_view domain, std::int64_t version) {
  if (!model.opsets.empty() && opset_version(model, domain) != 0) return;
  Opset& opset = model.opsets.emplace_back();
  opset.domain = domain;
  opset.version = version;
}

void add_initializer(Model& model, Tensor tensor) {
  if (model.ir_version < 4) {
    model.graph.inputs.push_back(
        encode({tensor.name, dtype_numbered(tensor.data_type), Dimensions(tensor.dims.begin(), tensor.dims.end())}));
  }
  model.graph.initializers.push_back(std::move(tensor));
}

Names tensor_names(const Graph& graph) {
  Names names;
  std::unordered_set<std::string_view> seen{""};
  const auto add = [&](const std::string& name) {
    if (seen.insert(name).second) names.push_back(name);
  };
  for (const ValueInfo& input : graph.inputs) add(input.name);
  for (const Tensor& initializer : graph.initializers) add(initializer.name);
  for (const Node& node : graph.nodes) std::ranges::for_each(node.outputs, add);
  return names;
}

intaglio::ValueInfo declaration(const Graph& graph, const std::string& name) {
  for (const std::vector<ValueInfo>* list : {&graph.inputs, &graph.outputs, &graph.value_info}) {
    if (const auto found = std::ranges::find(*list, name, &ValueInfo::name); found != list->end()) {
      return decode(*found);
    }
  }
  const auto found = std::ranges::find(graph.initializers, name, &Tensor::name);
  if (found == graph.initializers.end()) return {.name = name};
  return {name, dtype_numbered(found->data_type), Dimensions(found->dims.begin(), found->dims.end())};
}

std::string fresh_name(const std::string& stem, std::unordered_set<std::string>& taken) {
  std::string name = stem;
  for (std::size_t number = taken.size(); !taken.insert(name).second; ++number) name = text("{}_{}", stem, number);
  return name;
}

std::string to_text(const Dimensions& dimensions) {
  Names parts;
  for (const intaglio::Dimension& size : dimensions) {
    const auto* number = std::get_if<std::int64_t>(&size);
    const auto* name = std::get_if<std::string>(&size);
    parts.push_back(number ? std::to_string(*number) : name ? escaped(*name) : "?");
  }
  return "[" + joined(parts) + "]";
}

}  // namespace intaglio::proto
