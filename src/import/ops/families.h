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
void add_control_flow(OperatorRegistry& ops);
void add_sequences(OperatorRegistry& ops);
void add_recurrent(OperatorRegistry& ops);
void add_attention(OperatorRegistry& ops);
void add_linear_attention(OperatorRegistry& ops);
void add_microsoft(OperatorRegistry& ops);
void add_microsoft_attention(OperatorRegistry& ops);
void add_casts(OperatorRegistry& ops);
void add_quantization(OperatorRegistry& ops);
void add_packing(OperatorRegistry& ops);
void add_losses(OperatorRegistry& ops);
void add_optimizers(OperatorRegistry& ops);
void add_random(OperatorRegistry& ops);
void add_signals(OperatorRegistry& ops);
void add_determinant(OperatorRegistry& ops);
void add_scattering(OperatorRegistry& ops);
void add_selecting(OperatorRegistry& ops);
void add_sampling(OperatorRegistry& ops);
void add_detection(OperatorRegistry& ops);
void add_images(OperatorRegistry& ops);
void add_strings(OperatorRegistry& ops);
void add_ml(OperatorRegistry& ops);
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

/// [outer, axis, inner] of a shape.
inline Shape around(const Shape& shape, std::int64_t axis) {
  return {element_count(between(shape, 0, axis)), shape[axis],
          element_count(between(shape, axis + 1, std::ssize(shape)))};
}
/// The same elements, with an axis of size 1 put in or taken out.
inline Value with_axis(Value x, std::int64_t axis) {
  return reshape(x, concatenated(between(x.shape(), 0, axis), {1}, between(x.shape(), axis, x.rank())));
}
inline Value without_axis(Value x, std::int64_t axis) {
  return reshape(x, concatenated(between(x.shape(), 0, axis), between(x.shape(), axis + 1, x.rank())));
}

Value softplus(Value x);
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
