// Products as MatMul and Gemm, which every runtime has fast kernels for. Few have one for Einsum.
#include <algorithm>
#include <string>

#include "export/spelling.h"
#include "ir/matmul.h"
#include "ir/op.h"

namespace intaglio {
namespace {

/// A value, with a letter for each axis.
struct Term {
  Value value;
  std::string axes;

  Ints places_of(const std::string& wanted) const {
    Ints places;
    for (const char letter : wanted) places.push_back(static_cast<std::int64_t>(axes.find(letter)));
    return places;
  }
  Shape sizes_of(const std::string& wanted) const { return permuted(value.shape(), places_of(wanted)); }
  Value in_order(const std::string& wanted) const { return transpose(value, places_of(wanted)); }
  /// [batch..., all of rows, all of columns]
  Value matrices(const std::string& batch, const std::string& rows, const std::string& columns) const {
    return reshape(in_order(batch + rows + columns),
                   concatenated(sizes_of(batch), {element_count(sizes_of(rows)), element_count(sizes_of(columns))}));
  }
};

Replacement standard_product(const Node& node, Opset& /*opset*/) {
  const Equation equation = Equation::parse(node.attributes.string("equation"));
  Term a{node[0], equation.a};
  Term b{node[1], equation.b};
  const auto is_shared = [&](char letter) { return contains(a.axes, letter) && contains(b.axes, letter); };
  const auto is_own = [&](char letter) { return !is_shared(letter); };
  const auto chosen = [](std::string axes, const auto& keep) {
    std::erase_if(axes, [&](char letter) { return !keep(letter); });
    return axes;
  };
  // The result then needs no transpose, if either order gives it none.
  const std::string own = chosen(equation.result, is_own);
  if (!own.empty() && contains(b.axes, own.front()) && contains(a.axes, own.back())) std::swap(a, b);
  const std::string batch = chosen(equation.result, is_shared);
  const std::string rows = chosen(a.axes, is_own);
  const std::string columns = chosen(b.axes, is_own);
  const std::string inner = chosen(a.axes, [&](char letter) { return !contains(equation.result, letter); });

  const Shape shape = concatenated(a.sizes_of(batch + rows), b.sizes_of(columns));
  Type type{node.type().dtype,
            concatenated(a.sizes_of(batch), {element_count(a.sizes_of(rows)), element_count(b.sizes_of(columns))})};
  Value y;
  if (batch.empty() && rows.size() > 1 && a.axes == rows + inner && b.axes == inner + columns && inner.size() == 1) {
    type.shape = concatenated(a.sizes_of(rows), {type.shape.back()});
    y = standard(*node.graph, "MatMul", {a.value, b.matrices("", inner, columns)}, type);
  } else if (batch.empty() && is_float(type.dtype)) {
    const bool turns_a = a.axes != rows + inner && a.axes == inner + rows;
    const bool turns_b = b.axes != inner + columns && b.axes == columns + inner;
    y = standard(*node.graph, "Gemm",
                 {turns_a ? a.matrices("", inner, rows) : a.matrices("", rows, inner),
                  turns_b ? b.matrices("", columns, inner) : b.matrices("", inner, columns)},
                 type, {{"transA", turns_a ? 1 : 0}, {"transB", turns_b ? 1 : 0}});
  } else {
    y = standard(*node.graph, "MatMul", {a.matrices(batch, rows, inner), b.matrices(batch, inner, columns)}, type);
  }
  return Term{reshape(y, shape), batch + rows + columns}.in_order(equation.result);
}

}  // namespace

Replacement absorb_bias(const Site& at) {
  for (std::size_t side = 0; side < 2 && at.node.is(op::Add); ++side) {
    Value y = at.node[side];
    const Value term = at.node[1 - side];
    if (!term.is(op::Broadcast) || at.uses(y) != 1) continue;
    if (y.is(op::Reshape) && operator_of(y.node()[0]) == "Gemm") y = y.node()[0];
    const std::string_view name = operator_of(y);
    if ((name != "Gemm" && !name.starts_with("Conv")) || y.node().inputs.size() != 2 || at.uses(y) != 1) continue;
    const Value bias = term.node()[0];
    const std::int64_t channels = y.shape()[1];
    if (bias.size() != channels || bias.shape()[name == "Gemm" ? bias.rank() - 1 : 1] != channels) continue;
    return reshape(apply(op::Standard, {y.node()[0], y.node()[1], reshape(bias, {channels})}, y.node().attributes),
                   term.shape());
  }
  return {};
}

void spell_products(Spellings& spellings) { spellings.late.insert({&op::MatMul, standard_product}); }

}  // namespace intaglio
