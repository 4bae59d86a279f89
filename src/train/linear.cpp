#include "train/linear.h"

#include <algorithm>
#include <cmath>

#include "base/element.h"
#include "base/random.h"
#include "model/values.h"

namespace intaglio {
namespace {

DType type_of_stored(const Wire& wire) {
  const Wire& source = wire.before({"Identity"});
  return source.stored ? proto::dtype_numbered(source.stored->data_type) : DType::Undefined;
}

/// Follows the operand W back to where it is stored.
bool trace_weight(const Wire& operand, Linear& layer) {
  const auto settle_type = [&](DType dtype) { layer.dtype = layer.dtype == DType::Undefined ? dtype : layer.dtype; };
  std::optional<Ints> shape;
  const Wire* wire = &operand;
  for (int steps = 0; steps < kLongestWalk && wire->is_made_by(kWeightCarriers); ++steps) {
    const Link& carrier = *wire->maker;
    const proto::Attribute* order = proto::find_attribute(carrier.node->attributes, "perm");
    if (carrier.is({"Transpose"}) && !shape) layer.is_transposed ^= !order || order->ints != Ints{0, 1};
    if (carrier.is({"Cast"})) settle_type(proto::dtype_numbered(carrier.integer("to")));
    if (carrier.is({"DequantizeLinear"})) {
      settle_type(proto::dtype_numbered(carrier.integer("output_dtype")));
      settle_type(type_of_stored(carrier.input(1)));
      settle_type(DType::Float32);
    }
    if (carrier.is({"Reshape"}) && !shape) {
      if (!carrier.input(1).stored) return false;
      shape = proto::decode(*carrier.input(1).stored).to_vector<std::int64_t>();
    }
    layer.is_plain &= carrier.is({"Identity", "Transpose", "Cast"});
    wire = &carrier.input(0);
  }
  if (!wire->stored) return false;
  const Ints dims = shape.value_or(wire->stored->dims);
  if (dims.size() != 2) return false;
  const DType stored = type_of_stored(*wire);
  settle_type(stored);
  layer.is_plain &= is_float(stored) && !is_small(stored);
  layer.weight = wire;
  layer.rows = dims[layer.is_transposed ? 1 : 0];
  layer.columns = dims[layer.is_transposed ? 0 : 1];
  return true;
}

/// Products of integers: x is what was quantised, and y is what the sums are scaled to.
bool trace_integers(const Link& link, Linear& layer) {
  if (!link.input(0).is_made_by({"DynamicQuantizeLinear", "QuantizeLinear"})) return false;
  layer.x = &link.input(0).maker->input(0);
  layer.dtype = DType::Float32;
  if (link.is({"MatMulInteger"})) {
    const Link* cast = link.output().sole_reader({"Cast"});
    layer.last = cast ? cast->output().sole_reader({"Mul"}) : nullptr;
  }
  return layer.last != nullptr && trace_weight(link.input(1), layer);
}

bool trace_linear(const Link& link, Linear& layer) {
  if (link.is({"MatMul", "Gemm"})) return trace_weight(link.input(1), layer);
  if (link.is({"FusedMatMul"})) {
    return !layer.transposes_x && link.integer("transBatchA") == 0 && trace_weight(link.input(1), layer);
  }
  if (link.is({"MatMulInteger", "MatMulIntegerToFloat"})) return trace_integers(link, layer);
  if (link.is({"DynamicQuantizeMatMul", "QLinearMatMul", "QGemm"})) {
    layer.dtype = DType::Float32;
    return trace_weight(link.input(layer.is_static() ? 3 : 1), layer);
  }
  if (!link.is({"MatMulNBits"})) return false;
  layer.weight = &link.input(1).before({"Identity"});
  layer.rows = link.integer("K");
  layer.columns = link.integer("N");
  layer.dtype = type_of_stored(link.input(2));
  layer.is_plain = false;
  return layer.weight->stored != nullptr;
}

template <class Element>
void transpose_by_blocks(const Tensor& matrix, Tensor& result) {
  constexpr std::int64_t kBlock = 32;
  const std::int64_t rows = matrix.shape()[0];
  const std::int64_t columns = matrix.shape()[1];
  const auto* from = reinterpret_cast<const Element*>(matrix.data());
  auto* to = reinterpret_cast<Element*>(result.data());
  for (std::int64_t first = 0; first < rows; first += kBlock) {
    const std::int64_t end = std::min(first + kBlock, rows);
    for (std::int64_t column = 0; column < columns; ++column) {
      for (std::int64_t row = first; row < end; ++row) to[(column * rows) + row] = from[(row * columns) + column];
    }
  }
}

}  // namespace

std::optional<Linear> as_linear(const Link& link) {
  const proto::Attribute* alpha = proto::find_attribute(link.node->attributes, "alpha");
  Linear layer{.product = &link,
               .last = &link,
               .x = &link.input(0),
               .factor = alpha ? alpha->f.value_or(0) : 1,
               .transposes_x = link.integer("transA") != 0,
               .is_transposed = link.integer("transB") != 0};
  const bool is_linear = trace_linear(link, layer) && is_float(layer.dtype) && layer.rows > 0 && layer.columns > 0;
  return is_linear && !layer.last->output().name.empty() ? std::optional(layer) : std::nullopt;
}

Tensor transposed(const Tensor& matrix) {
  Tensor result = Tensor::empty({matrix.dtype(), {matrix.shape()[1], matrix.shape()[0]}});
  visit_dtype(matrix.dtype(), [&]<class Element>(Element) { transpose_by_blocks<Element>(matrix, result); });
  return result;
}

Tensor initial_weights(const Type& type, std::int64_t inputs, std::uint64_t key) {
  Tensor values = Tensor::empty({DType::Float32, type.shape});
  const auto bound = static_cast<float>(1 / std::sqrt(static_cast<double>(inputs)));
  for (std::uint64_t i = 0; float& value : values.values<float>()) value = ((2 * random_unit(key, i++)) - 1) * bound;
  return values.cast(type.dtype);
}

}  // namespace intaglio
