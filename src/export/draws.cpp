// Random numbers.
#include <cstdint>

#include "export/spelling.h"
#include "import/importer.h"
#include "ir/op.h"

namespace intaglio {
namespace {

bool is_key_of_call(Value value) { return value.is(op::Input) && value.node().attributes.string("name") == kRandomKey; }

Value unsigned_constant(Graph& graph, std::uint64_t value) { return graph.constant(Tensor::scalar(value)); }

Value shifted_down(Value bits, double count) { return elementwise(op::ShiftRight, bits, count); }

/// The stream keeps two draws of one shape from being merged.
Value drawn_by_runtime(Graph& graph, const Shape& shape, std::int64_t stream) {
  const Shape flat{element_count(shape)};
  return reshape(standard(graph, "RandomUniform", {}, {DType::Float32, flat}, {{"shape", flat}, {".stream", stream}}),
                 shape);
}

/// Where nothing has given the call a key, the runtime's own generator serves.
Replacement plain_draw(const Node& node, Opset& /*opset*/) {
  if (!is_key_of_call(node[0])) return {};
  return drawn_by_runtime(*node.graph, node.type().shape, node.attributes.integer("stream"));
}

/// But a loop's gradient repeats the loop's draws, so those need a key.
Replacement drawn_key(const Node& node, Opset& /*opset*/) {
  if (!is_key_of_call(node.result())) return {};
  const Value halves = cast(drawn_by_runtime(*node.graph, {2}, -1) * 0x1p24, DType::UInt64);
  return reshape(slice_axis(halves, 0, 0, 1) * 0x1p24 + slice_axis(halves, 0, 1, 1), {});
}

Replacement counted_draw(const Node& node, Opset& opset) {
  Graph& graph = *node.graph;
  const Shape& shape = node.type().shape;
  Value counter = graph.full({DType::UInt64, {}}, 0);
  for (std::int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    counter = counter * static_cast<double>(shape[axis]) + iota(graph, DType::UInt64, shape, axis);
  }
  const Value key = spelled_random_bits(node[0], unsigned_constant(graph, node.attributes.integer("stream")), opset);
  return cast(shifted_down(spelled_random_bits(key, counter, opset), 40), DType::Float32) * 0x1p-24;
}

}  // namespace

Value spelled_random_bits(Value key, Value counter, const Opset& opset) {
  Graph& graph = key.graph();
  const auto folded = [&](Value bits, double count) {
    return opset.version() >= 18 ? bits ^ shifted_down(bits, count) : bits + shifted_down(bits, count);
  };
  Value bits = key + (counter + 1) * unsigned_constant(graph, 0x9E3779B97F4A7C15U);
  bits = folded(bits, 30) * unsigned_constant(graph, 0xBF58476D1CE4E5B9U);
  bits = folded(bits, 27) * unsigned_constant(graph, 0x94D049BB133111EBU);
  return folded(bits, 31);
}

void spell_draws(Spellings& spellings) {
  spellings.early.insert({&op::Random, plain_draw});
  spellings.late.insert({{&op::Input, drawn_key}, {&op::Random, counted_draw}});
}

}  // namespace intaglio
