#include "ir/fused.h"

#include <numbers>

#include "ir/op.h"

namespace intaglio {
namespace {

Types infer_fused(const Node& node) {
  expect_inputs(node, 4);
  const Type type =
      base_of(node).infer({.op = &base_of(node), .inputs = {node[0], node[1]}, .attributes = node.attributes})[0];
  expect(node[2].dtype() == type.dtype && node[2].rank() == 1 && node[2].size() > 0 &&
             element_count(type.shape) % node[2].size() == 0 && node[3].type() == type,
         "cannot add {} and {} to {}", node[2].type(), node[3].type(), type);
  return {type};
}

Values decompose_fused(const Node& node) {
  const Value base = apply(base_of(node), {node[0], node[1]}, node.attributes);
  const Value sum =
      reshape(reshape(base, {base.size() / node[2].size(), node[2].size()}) + node[2], base.shape()) + node[3];
  return {minimum(maximum(sum, node.attributes.real("low")), node.attributes.real("high"))};
}

Value normal_distribution(Value x) { return (1 + erf(x * (1 / std::numbers::sqrt2))) * 0.5; }

Value without_nan(Value x) { return select(equal(x, x), x, 0); }

Values decompose_row_norm_gradient(const Node& node) {
  const Ints last{node[0].rank() - 1};
  const Value inverse = 1 / sqrt(node[4] + node.attributes.real("epsilon"));
  const Value unit = (node[1] - node[3]) * inverse;
  const Value inner = node[0] * node[2];
  return {(inner - mean(inner, last) - unit * mean(inner * unit, last)) * inverse};
}

}  // namespace

const Op op::Fused({.name = "fused", .kind = Kind::Composite, .infer = infer_fused, .decompose = decompose_fused});

const Op op::Gelu({
    .name = "gelu",
    .kind = Kind::Composite,
    .infer = like_floats<1>,
    .decompose = [](const Node& node) { return Values{node[0] * normal_distribution(node[0])}; },
    .derivative = [](const Backward& d) { return apply(op::GeluGradient, {d.x, d.g}); },
});

const Op op::GeluGradient({
    .name = "gelu_gradient",
    .kind = Kind::Composite,
    .infer = like_floats<2>,
    .decompose =
        [](const Node& node) {
          const Value density = exp(square(node[0]) * -0.5) * (std::numbers::inv_sqrtpi / std::numbers::sqrt2);
          return Values{node[1] * (normal_distribution(node[0]) + node[0] * density)};
        },
});

const Op op::MaskedSoftmax({
    .name = "masked_softmax",
    .kind = Kind::Composite,
    .infer = like_floats<2>,
    .decompose =
        [](const Node& node) {
          const Value y = softmax(node[0] + node[1], node[0].rank() - 1);
          return Values{node.attributes.integer("zeroes_nan") != 0 ? without_nan(y) : y};
        },
    .derivative = [](const Backward& d) { return apply(op::SoftmaxGradient, {d.y, d.g}, {{"axis", d.y.rank() - 1}}); },
});

const Op op::SoftmaxGradient({
    .name = "softmax_gradient",
    .kind = Kind::Composite,
    .infer = like_floats<2>,
    .decompose =
        [](const Node& node) {
          const Value y = without_nan(node[0]);
          return Values{y * (node[1] - sum(node[1] * y, {node.attributes.integer("axis")}))};
        },
});

const Op op::RowNormGradient({
    .name = "row_norm_gradient",
    .kind = Kind::Composite,
    .infer =
        [](const Node& node) {
          expect_inputs(node, 5);
          return Types{node[0].type()};
        },
    .decompose = decompose_row_norm_gradient,
});

const Op& base_of(const Node& node) {
  if (!node.is(op::Fused)) return *node.op;
  for (const Op* base : {&op::MatMul, &op::Conv, &op::ConvInputGradient}) {
    if (base->name == node.attributes.string("of")) return *base;
  }
  fail("{} takes no epilogue", quote(node.attributes.string("of")));
}

bool is_left_out(const Node& node, std::size_t input) {
  const bool is_term =
      node.is(op::MaskedSoftmax) ? input == 1 : (node.is(op::Fused) || node.is(op::Normalize)) && input >= 2;
  return is_term && uniform_value(node[input]) == 0;
}

bool normalizes_rows(const Node& node) {
  const Shape& shape = node[0].shape();
  const auto is_row = [&](Value x) { return x.size() == shape.back() && x.shape().back() == shape.back(); };
  return node.attributes.ints("axes") == Ints{node[0].rank() - 1} && is_row(node[1]) &&
         (is_row(node[2]) || uniform_value(node[2]) == 0);
}

}  // namespace intaglio
