// Tables that operators keep in their attributes.
#pragma once

#include <unordered_map>

#include "intaglio/extend/operators.h"

namespace intaglio {

/// An attribute that is a list of any kind, or a tensor, as a vector: of int64, float32, strings or the tensor's type.
Tensor vector_attribute(const Call& call, std::string_view name);
/// The same for the one among `names` that the node has.
Tensor one_vector_among(const Call& call, const Names& names);

/// Numbers strings or numbers by their last position among some keys. What is not there gets the number of keys.
class Vocabulary {
 public:
  explicit Vocabulary(const Tensor& keys);

  Tensor positions(const Tensor& x) const;
  Value positions(Value x) const;

 private:
  Type type_;
  std::unordered_map<std::string, std::int64_t> positions_;
};

}  // namespace intaglio
