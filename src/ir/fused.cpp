#include "ir/fused.h"

#include "ir/attention.h"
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

Values decompose_fused_update(const Node& node) {
  const Value weight = node[4];
  const std::int64_t width = node[3].shape().back();
  const Value dense =
      reshape(matmul(node[0], node[1], node.attributes.string("equation")), {1, weight.size() / width, width});
  Values operands{weight, reshape(scatter(dense, node[2], node[3], "add"), weight.shape())};
  operands.insert(operands.end(), node.inputs.begin() + 5, node.inputs.end());
  return apply(base_of(node), std::move(operands)).node().results();
}

Value normal_distribution(Value x) { return (1 + erf(x * (1 / std::numbers::sqrt2))) * 0.5; }

Value without_nan(Value x) { return select(equal(x, x), x, 0); }

Values decompose_row_norm_gradient(const Node& node) {
  const Ints last{node[0].rank() - 1};
  const Value inverse = 1 / sqrt(node[4] + node.attributes.real("epsilon"));
  const Value unit = (node[1] - node[3]) * inverse;
  const Value inner = node[0] * node[2];
  const Value centred = node.attributes.integer("centres") != 0 ? inner - mean(inner, last) : inner;
  return {(centred - unit * mean(inner * unit, last)) * inverse};
}

Value rms_derivative(const Backward& d) {
  const double epsilon = d.node.attributes.real("epsilon");
  const Value moment = d.node.result(1);
  const Value g = d.g ? d.g : full_like(d.y, 0);
  if (d.wrt == 1) return sum_to(g * d[0] * (1 / sqrt(moment + epsilon)), d.x.shape());
  const Value dx =
      apply(op::RowNormGradient, {g, d[0], d[1], full_like(moment, 0), moment}, {{"epsilon", epsilon}, {"centres", 0}});
  return d.gradients[1] ? dx + d[0] * (d.gradients[1] * (2 / static_cast<double>(d[0].shape().back()))) : dx;
}

/// (1 + tanh(u)) / 2 is sigmoid(2 u), which does not cancel for negative u.
Value gelu_argument(Value x) { return x * (square(x) * kGeluCurvature + kGeluSlope); }

}  // namespace

const Op op::Fused({.name = "fused", .kind = Kind::Composite, .infer = infer_fused, .decompose = decompose_fused});

const Op op::FusedUpdate({
    .name = "fused_update",
    .kind = Kind::Composite,
    .infer =
        [](const Node& node) {
          expect(node.inputs.size() > 5 && node[3].rank() == 3 && node[3].shape()[2] > 0,
                 "an update lacks its gradient");
          Node update{.op = &base_of(node), .inputs = {node.inputs.begin() + 3, node.inputs.end()}};
          update.inputs[0] = node[4];
          return update.op->infer(update);
        },
    .decompose = decompose_fused_update,
});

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

const Op op::TanhGelu({
    .name = "tanh_gelu",
    .kind = Kind::Composite,
    .infer = like_floats<1>,
    .decompose = [](const Node& node) { return Values{node[0] * sigmoid(gelu_argument(node[0]))}; },
    .derivative = [](const Backward& d) { return apply(op::TanhGeluGradient, {d.x, d.g}); },
});

const Op op::TanhGeluGradient({
    .name = "tanh_gelu_gradient",
    .kind = Kind::Composite,
    .infer = like_floats<2>,
    .decompose =
        [](const Node& node) {
          const Value x = node[0];
          const Value share = sigmoid(gelu_argument(x));
          const Value steepness = share * (1 - share) * x;
          return Values{node[1] * (share + steepness * kGeluSlope + steepness * x * x * (3 * kGeluCurvature))};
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

const Op op::RmsNormalize({
    .name = "rms_normalize",
    .kind = Kind::Composite,
    .infer =
        [](const Node& node) {
          expect_inputs(node, 2);
          const Value x = node[0];
          expect(is_float(x.dtype()) && x.rank() > 0 &&
                     node[1].type() == Type{x.dtype(), concatenated(Shape(x.rank() - 1, 1), {x.shape().back()})},
                 "cannot scale {} by {}", x.type(), node[1].type());
          return Types{x.type(), {x.dtype(), concatenated(between(x.shape(), 0, x.rank() - 1), {1})}};
        },
    .decompose =
        [](const Node& node) {
          const Value moment = mean(square(node[0]), {node[0].rank() - 1});
          return Values{node[0] * (1 / sqrt(moment + node.attributes.real("epsilon"))) * node[1], moment};
        },
    .derivative = rms_derivative,
});

const Op op::CrossEntropyGradient({
    .name = "cross_entropy_gradient",
    .kind = Kind::Composite,
    .infer =
        [](const Node& node) {
          expect_inputs(node, 3);
          return Types{node[0].type()};
        },
    .decompose =
        [](const Node& node) {
          const Value x = node[0];
          const DType index = x.shape()[1] <= kExactInFloat ? DType::Float32 : DType::Int64;
          const Value is_label = equal(iota(x.graph(), index, x.shape(), 1), cast(node[1], index));
          // The sum is the forward pass's. Written out, the probabilities need no buffer of their own.
          const Value shifted = x - detach(reduce_max(x, {1}));
          return Values{node[2] * (exp(shifted - log(sum(exp(shifted), {1}))) - cast(is_label, x.dtype()))};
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

bool is_gelu(const Node& node) {
  return node.is(op::Gelu) || node.is(op::GeluGradient) || node.is(op::TanhGelu) || node.is(op::TanhGeluGradient);
}

Value rms_normalize(Value x, Value scale, double epsilon) {
  return apply(op::RmsNormalize, {x, reshape(scale, concatenated(Shape(x.rank() - 1, 1), {scale.size()}))},
               {{"epsilon", epsilon}});
}

Value with_terms(const Node& product, Values operands, double low, double high) {
  Graph& graph = operands[0].graph();
  if (!operands[2]) operands[2] = graph.full({product.type().dtype, {1}}, 0);
  if (!operands[3]) operands[3] = graph.full(product.type(), 0);
  Attributes attributes = product.attributes;
  attributes.set("of", std::string(base_of(product).name));
  attributes.set("low", low);
  attributes.set("high", high);
  return apply(op::Fused, std::move(operands), std::move(attributes));
}

const Op& base_of(const Node& node) {
  if (!node.is(op::Fused) && !node.is(op::FusedUpdate)) return *node.op;
  for (const Op* base : {&op::MatMul, &op::Conv, &op::ConvInputGradient, &op::SgdUpdate, &op::AdamUpdate}) {
    if (base->name == node.attributes.string("of")) return *base;
  }
  fail("nothing can be fused into {}", quote(node.attributes.string("of")));
}

bool is_left_out(const Node& node, std::size_t input) {
  const bool attends = node.is(op::Attention) || node.is(op::AttentionGradient);
  const bool is_term = node.is(op::MaskedSoftmax) ? input == 1
                       : attends                  ? input == 4
                                                  : (node.is(op::Fused) || node.is(op::Normalize)) && input >= 2;
  return is_term && uniform_value(node[input]) == 0;
}

bool normalizes_rows(const Node& node) {
  const Shape& shape = node[0].shape();
  const auto is_row = [&](Value x) { return x.size() == shape.back() && x.shape().back() == shape.back(); };
  return node.attributes.ints("axes") == Ints{node[0].rank() - 1} && is_row(node[1]) &&
         (is_row(node[2]) || uniform_value(node[2]) == 0);
}

}  // namespace intaglio
