// The built-in operators, a file for each family.
#pragma once

#include "base/element.h"
#include "base/layout.h"
#include "intaglio/extend/operators.h"
#include "ir/op.h"

namespace intaglio {

void add_arithmetic(OperatorRegistry& ops);
void add_activations(OperatorRegistry& ops);
void add_generators(OperatorRegistry& ops);
void add_shapes(OperatorRegistry& ops);
void add_indexing(OperatorRegistry& ops);
void add_reductions(OperatorRegistry& ops);
void add_products(OperatorRegistry& ops);
void add_einsum(OperatorRegistry& ops);
void add_pooling(OperatorRegistry& ops);
void add_normalization(OperatorRegistry& ops);
void add_resizing(OperatorRegistry& ops);
void add_graphcore(OperatorRegistry& ops);
void add_requests(OperatorRegistry& ops);

/// The meaning of an operator that is just one op.
inline Meaning just(const Op& op) {
  return [&op](const Call& call) { return call[1] ? elementwise(op, call[0], call[1]) : apply(op, {call[0]}); };
}

// ONNX puts the channels second. The primitives want them last, where they are contiguous.
inline Value channels_last(Value x) {
  expect(x.rank() >= 2, "an input of shape {} has no channels", x.shape());
  return move_axis(x, 1, x.rank() - 1);
}
inline Value channels_second(Value x) { return move_axis(x, x.rank() - 1, 1); }

inline Value ints_constant(Graph& graph, const Ints& values) { return graph.constant({{std::ssize(values)}, values}); }

Value gelu(Value x, bool approximate);
/// Its gradient at the zero vector is 0.
Value p_norm(Value x, const Ints& axes, double p);

/// The attributes that convolutions and pools share, followed by `more`.
std::vector<AttributeRule> window_attributes(const std::vector<AttributeRule>& more);
/// The window that those attributes give, before `auto_pad` is applied.
Window declared_window(const Call& call, const Ints& size);
/// The window with `auto_pad` applied for a channels-last input.
Window window_over(const Call& call, const Ints& size, const Shape& shape);

}  // namespace intaglio
