#include "import/ops/lookup.h"

#include "import/ops/families.h"

namespace intaglio {
namespace {

/// Bytes that are equal exactly where elements are, or are both NaN.
std::string key_at(const Tensor& tensor, std::int64_t index) {
  if (tensor.dtype() == DType::String) return std::string(tensor.string(index));
  const auto bytes = [](auto number) { return std::string(reinterpret_cast<const char*>(&number), sizeof(number)); };
  if (!is_float(tensor.dtype())) return bytes(static_cast<std::int64_t>(integer_at(tensor, index)));
  const double real = real_at(tensor, index);
  return std::isnan(real) ? "NaN" : bytes(real == 0 ? 0.0 : real);
}

}  // namespace

Tensor vector_attribute(const Call& call, std::string_view name) {
  const Attribute* given = call.attributes().find(name);
  if (const auto* tensor = std::get_if<Tensor>(given)) return tensor->reshape({tensor->size()});
  if (const auto* strings = std::get_if<Names>(given)) return Tensor::strings({std::ssize(*strings)}, *strings);
  if (const auto* ints = std::get_if<Ints>(given)) return {{std::ssize(*ints)}, *ints};
  return Tensor({std::ssize(call.reals(name))}, call.reals(name)).cast(DType::Float32);
}

Tensor one_vector_among(const Call& call, const Names& names) {
  Tensors given;
  for (const std::string& name : names) {
    if (call.has(name)) given.push_back(vector_attribute(call, name));
  }
  if (given.size() > 1) std::erase_if(given, [](const Tensor& each) { return each.size() == 0; });
  expect(given.size() == 1, "it needs exactly one of the attributes {}", joined(names));
  return given[0];
}

Vocabulary::Vocabulary(const Tensor& keys) : type_(keys.type()) {
  for (std::int64_t i = 0; i < keys.size(); ++i) positions_[key_at(keys, i)] = i;
}

Tensor Vocabulary::positions(const Tensor& x) const {
  Ints result;
  for (std::int64_t i = 0; i < x.size(); ++i) {
    const auto found = positions_.find(key_at(x, i));
    result.push_back(found == positions_.end() ? type_.shape[0] : found->second);
  }
  return {x.shape(), result};
}

Value Vocabulary::positions(Value x) const {
  expect(x.dtype() == type_.dtype || (is_integer(x.dtype()) && is_integer(type_.dtype)),
         "the input is {}, but the keys to look it up by are {}", x.dtype(), type_.dtype);
  const auto look_up = [*this](const Tensors& in) { return Tensors{positions(in[0])}; };
  return on_host({"look up", {{DType::Int64, x.shape()}}, look_up}, {x})[0];
}

}  // namespace intaglio
