// The host kernels that a derivative may depend on, by their names.
#include <string>

#include "export/spelling.h"
#include "import/inexpressible.h"
#include "ir/op.h"

namespace intaglio {
namespace {

Value ranked(const Node& node, bool descending) {
  const Shape& shape = node.type().shape;
  const Value count = node.graph->constant(Tensor({1}, Ints{shape.back()}));
  return standard(*node.graph, "TopK", {node[0], count}, {node[0].dtype(), shape}, {{"largest", descending ? 1 : 0}},
                  true)
      .node()
      .result(1);
}

/// [count, n, n] to [count]. Runtimes have no Det for float64, which gets Gauss's elimination, with pivots.
Value determinants(Value a) {
  const std::int64_t count = a.shape()[0];
  if (a.dtype() == DType::Float32 && a.size() > 0) return standard(a.graph(), "Det", {a}, {a.dtype(), {count}});
  Value total = a.graph().full({a.dtype(), {count, 1, 1}}, 1);
  for (std::int64_t n = a.shape()[1]; n > 0; --n) {
    const Value sizes = abs(slice_axis(a, 2, 0, 1));
    const Value best = reshape(index_of(sizes, reduce_max(sizes, {1}), 1), {count, 1});
    const Value row = gather(a, best);
    const Value pivot = slice_axis(row, 2, 0, 1);
    total = total * select(reshape(equal(best, 0), total.shape()), pivot, -pivot);
    const Value others = slice_axis(scatter(a, best, slice_axis(a, 1, 0, 1), "replace"), 1, 1, n - 1);
    a = slice_axis(others - slice_axis(others, 2, 0, 1) / select(equal(pivot, 0), 1, pivot) * row, 2, 1, n - 1);
  }
  return reshape(total, {count});
}

/// [..., n, n] to [count, n, n].
Value as_matrices(Value a) {
  const std::int64_t n = a.shape().back();
  return reshape(a, {element_count(between(a.shape(), 0, a.rank() - 2)), n, n});
}

/// [count, n, n] to [count * n * n, n - 1, n - 1]: each matrix without each row and column.
Value minors(Value a) {
  const std::int64_t n = a.shape()[1];
  const Value place = iota(a.graph(), DType::Int64, {n, n - 1}, 1);
  const Value others = place + cast(place >= iota(a.graph(), DType::Int64, {n, n - 1}, 0), DType::Int64);
  return reshape(transpose(take(take(a, others, 2), others, 1), {0, 1, 3, 2, 4}), {a.size(), n - 1, n - 1});
}

/// Gives a number for each minor of `a` the shape of `a`, and the sign of its place.
Value with_signs(Value numbers, Value a) {
  const auto along = [&](std::int64_t axis) { return iota(a.graph(), a.dtype(), a.shape(), a.rank() - axis); };
  return reshape(numbers, a.shape()) * (1 - 2 * rem(along(1) + along(2), 2));
}

/// By minors, which holds for singular matrices too.
Value spelled_cofactors(Value a) { return with_signs(determinants(minors(as_matrices(a))), a); }

Value spelled_cofactor_slopes(Value a, Value direction) {
  if (a.shape().back() == 1) return full_like(a, 0);
  return with_signs(sum(spelled_cofactors(minors(as_matrices(a))) * minors(as_matrices(direction)), {1, 2}), a);
}

Value equal_elements(const Values& pair, Opset& opset) {
  if (pair[0].dtype() == DType::String) opset.need(19, "a comparison of strings");
  return standard(pair[0].graph(), "Equal", pair, {DType::Bool, pair[0].shape()});
}

/// The place of each label among the classes, or their number if it is none of them.
Value looked_up(Value labels, Value classes, Opset& opset) {
  const Shape shape{labels.size(), classes.size()};
  const Values pair{broadcast(reshape(labels, {shape[0], 1}), shape), broadcast(reshape(classes, {shape[1]}), shape)};
  const Value places = iota(labels.graph(), DType::Int64, shape, 1);
  return reshape(reduce_min(select(equal_elements(pair, opset), places, static_cast<double>(shape[1])), {1}),
                 labels.shape());
}

Value edges_passed(Value x, Value edges, bool counts_equal) {
  const Value column = reshape(cast(x, DType::Float64), {x.size(), 1});
  const Value row = cast(edges, DType::Float64);
  return reshape(sum(cast(logical_not(counts_equal ? row > column : row >= column), DType::Int64), {1}), x.shape());
}

/// The operands are each copy's count, its first row in the source, and its first in the destination.
Value spelled_copied_rows(const Node& node) {
  const Shape shape{node[0].size(), node.result().size()};
  if (shape[0] == 0) return full_like(node.result(), -1);
  const auto column = [&](std::size_t input) { return reshape(cast(node[input], DType::Int64), {shape[0], 1}); };
  const Value offset = iota(*node.graph, DType::Int64, shape, 1) - column(2);
  const Value covers = (offset >= 0) & (offset < column(0));
  const Value last = reduce_max(select(covers, iota(*node.graph, DType::Int64, shape, 0), 0), {0});
  return reshape(take_along(select(covers, column(1) + offset, -1), last, 0), {shape[1]});
}

Replacement host_kernel(const Node& node, Opset& opset) {
  const std::string& name = node.attributes.kernel("kernel")->name;
  if (node.types.size() == 1 && node.result().size() == 0) return full_like(node.result(), 0);
  if (name == "print") return node[0];
  if (name == "greatest_first" || name == "least_first") return ranked(node, name == "greatest_first");
  if (name == "determinant") return reshape(determinants(as_matrices(node[0])), node.type().shape);
  if (name == "cofactors") return spelled_cofactors(node[0]);
  if (name == "cofactor_slopes") return spelled_cofactor_slopes(node[0], node[1]);
  if (name == "equal strings") return equal_elements(node.inputs, opset);
  if (name == "look up" && node.inputs.size() == 2) return looked_up(node[0], node[1], opset);
  if (name == "edges_below" || name == "edges_not_above") return edges_passed(node[0], node[1], name != "edges_below");
  if (name == "copied_rows") return spelled_copied_rows(node);
  throw Inexpressible(text("{}: no standard operator does the work of its kernel {}",
                           node.origin ? node.origin->description : "a node", quote(name)),
                      node.origin);
}

}  // namespace

void spell_host_kernels(Spellings& spellings) { spellings.late.insert({&op::Host, host_kernel}); }

}  // namespace intaglio
