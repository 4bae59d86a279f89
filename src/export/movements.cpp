// Ops that move elements in ways that no one standard operator has.
#include <algorithm>

#include "export/spelling.h"
#include "ir/indexing.h"
#include "ir/op.h"

namespace intaglio {
namespace {

/// Gaps are the padding of a new axis after each element.
Replacement pad_with_gaps(const Node& node, Opset& /*opset*/) {
  const Ints& gaps = node.attributes.ints("gaps");
  const Ints none(gaps.size());
  if (gaps == none) return {};
  Value x = node[0];
  Ints after = node.attributes.ints("after");
  for (std::int64_t axis = 0; axis < x.rank(); ++axis) {
    if (gaps[axis] == 0 || x.shape()[axis] == 1) continue;
    Shape shape = x.shape();
    const Shape rows{element_count(between(shape, 0, axis + 1)), element_count(between(shape, axis + 1, x.rank()))};
    shape[axis] *= gaps[axis] + 1;
    x = reshape(pad(reshape(x, rows), node[1], {0, 0}, {0, gaps[axis] * rows[1]}), shape);
    after[axis] -= gaps[axis];
  }
  return pad_or_crop(x, node[1], node.attributes.ints("before"), after);
}

/// [places, taps]: where each tap of each window lies along an axis.
Value tap_positions(Graph& graph, const Window& window, std::int64_t axis, std::int64_t places) {
  const Shape shape{places, window.size[axis]};
  return iota(graph, DType::Int64, shape, 0) * static_cast<double>(window.strides[axis]) +
         iota(graph, DType::Int64, shape, 1) * static_cast<double>(window.dilations[axis]);
}

/// From [batch, places..., taps..., channels] to each axis's taps right after its places.
Ints taps_beside_places(std::int64_t rank) {
  Ints order{0};
  for (std::int64_t axis = 1; axis <= rank; ++axis) order.insert(order.end(), {axis, axis + rank});
  return concatenated(order, {(2 * rank) + 1});
}

Replacement gathered_windows(const Node& node, Opset& /*opset*/) {
  const Window window = Window::from(node.attributes);
  Value x = node[0];
  for (std::int64_t axis = window.rank(); axis-- > 0;) {
    x = take(x, tap_positions(*node.graph, window, axis, node.type().shape[axis + 1]), axis + 1);
  }
  return transpose(x, inverse(taps_beside_places(window.rank())));
}

Replacement scattered_windows(const Node& node, Opset& /*opset*/) {
  const Window window = Window::from(node.attributes);
  const Shape& shape = node.type().shape;
  Value x = transpose(widen(node[0]), taps_beside_places(window.rank()));
  for (std::int64_t axis = 0; axis < window.rank(); ++axis) {
    const Value positions = tap_positions(*node.graph, window, axis, node[0].shape()[axis + 1]);
    const std::int64_t outer = element_count(between(shape, 0, axis + 1));
    const std::int64_t inner = x.size() / outer / positions.size();
    x = scatter(node.graph->full({x.dtype(), {outer, shape[axis + 1], inner}}, 0),
                broadcast(reshape(positions, {1, positions.size()}), {outer, positions.size()}),
                reshape(x, {outer, positions.size(), inner}), "add");
  }
  return cast(reshape(x, shape), node.type().dtype);
}

/// [batch, rows, width], without the first and the last axis where they have a size of 1. Kernels are faster so.
Value trimmed(Value x) {
  const Shape& shape = x.shape();
  return reshape(x, between(shape, shape[0] == 1 ? 1 : 0, shape[2] == 1 ? 2 : 3));
}

Replacement standard_gather(const Node& node, Opset& /*opset*/) {
  Graph& graph = *node.graph;
  const Shape& shape = node[0].shape();
  const Value indices = node[1].is(op::Broadcast) ? node[1].node()[0] : node[1];
  const std::int64_t picks = node[1].shape()[1];
  if (indices.shape() == Shape{1, picks}) {
    const Value rows = standard(graph, "Gather", {trimmed(node[0]), reshape(indices, {picks})},
                                trimmed(node.result()).type(), {{"axis", shape[0] == 1 ? 0 : 1}});
    return reshape(rows, node.type().shape);
  }
  const Value offsets = iota(graph, DType::Int64, node[1].shape(), 0) * static_cast<double>(shape[1]);
  return standard(graph, "Gather", {reshape(node[0], {shape[0] * shape[1], shape[2]}), node[1] + offsets}, node.type());
}

/// Not ScatterND, whose reductions ONNX Runtime shares among threads even where indices repeat.
Replacement standard_scatter(const Node& node, Opset& opset) {
  const Op* combine = scatter_combiner(node);
  Attributes attributes{{"axis", node[0].shape()[0] == 1 ? 0 : 1}};
  if (combine) attributes.set("reduction", std::string(combine->name));
  if (combine == &op::Max || combine == &op::Min) opset.need(18, "a scatter that keeps the greatest or the least");
  const Value updates = trimmed(node[2]);
  Shape column = updates.shape();
  if (node[2].shape()[2] != 1) column.back() = 1;
  const Value indices = broadcast(reshape(node[1], column), updates.shape());
  return reshape(standard("ScatterElements", {trimmed(node[0]), indices, updates}, attributes), node.type().shape);
}

}  // namespace

void spell_movements(Spellings& spellings) {
  spellings.late.insert({{&op::Pad, pad_with_gaps},
                         {&op::Windows, gathered_windows},
                         {&op::OverlapAdd, scattered_windows},
                         {&op::Gather, standard_gather},
                         {&op::Scatter, standard_scatter}});
}

}  // namespace intaglio
