// Rewrites that hand more work to one kernel.
#include "ir/fused.h"
#include "ir/matmul.h"
#include "ir/op.h"
#include "patterns/registry.h"

namespace intaglio {
namespace {

/// A product or a convolution whose result nothing else reads, and what has been fused into it so far.
class Epilogue {
 public:
  Epilogue(const Site& at, Value value) {
    while (value.is(op::Reshape) && at.uses(value) == 1) value = value.node()[0];
    const Node& node = value.node();
    // A convolution that is still there has a kernel of its own.
    const bool is_base =
        node.is(op::MatMul) || node.is(op::Conv) || node.is(op::ConvInputGradient) || node.is(op::Fused);
    if (!is_base || at.uses(value) != 1 || value.dtype() != DType::Float32 || value.size() == 0 ||
        node[0].size() == 0) {
      return;
    }
    node_ = &node;
    if (!node.is(op::Fused)) return;
    if (!is_left_out(node, 2)) bias_ = node[2];
    if (!is_left_out(node, 3)) addend_ = node[3];
    low_ = node.attributes.real("low");
    high_ = node.attributes.real("high");
  }

  explicit operator bool() const { return node_ != nullptr; }

  bool add(Value term) {
    if (low_ != -INFINITY || high_ != INFINITY || uniform_value(term)) return false;
    if (!term.is(op::Broadcast)) {
      Value stored = term;
      while (stored.is(op::Reshape)) stored = stored.node()[0];
      if (addend_ || stored.node().op->kind == Kind::View) return false;
      addend_ = reshape(term, node_->type().shape);
      return true;
    }
    const Value row = term.node()[0];
    if (bias_ || row.size() != row.shape().back() || row.size() != term.shape().back() || row.size() != columns()) {
      return false;
    }
    bias_ = reshape(row, {row.size()});
    return true;
  }

  bool clamp(double low, double high) {
    if (!(low <= high_ && high >= low_)) return false;
    low_ = std::max(low_, low);
    high_ = std::min(high_, high);
    return true;
  }

  Value build(const Shape& shape) const {
    return reshape(with_terms(*node_, {(*node_)[0], (*node_)[1], bias_, addend_}, low_, high_), shape);
  }

 private:
  /// How many elements of the result a kernel takes as a row, or 0 if that depends on the operands' strides.
  std::int64_t columns() const {
    const Shape& shape = node_->type().shape;
    if (!node_->attributes.has("equation")) return shape.back();
    const Equation equation = Equation::parse(node_->attributes.string("equation"));
    std::vector<std::size_t> axes;
    for (std::size_t axis = shape.size(); axis-- > 0;) {
      if (shape[axis] != 1) axes.push_back(axis);
    }
    const auto sides = [&](std::size_t i) {
      return std::pair(contains(equation.a, equation.result[axes[i]]), contains(equation.b, equation.result[axes[i]]));
    };
    const bool is_one_axis =
        !axes.empty() && sides(0) != std::pair(true, true) && (axes.size() == 1 || sides(1) != sides(0));
    return is_one_axis ? shape[axes[0]] : 0;
  }

  const Node* node_ = nullptr;
  Value bias_, addend_;
  double low_ = -INFINITY;
  double high_ = INFINITY;
};

Replacement fuse_epilogue(const Site& at) {
  const Node& node = at.node;
  if (node.is(op::Add)) {
    // The later operand's kernel finds the earlier one ready.
    const std::size_t later = node[1].node().id > node[0].node().id ? 1 : 0;
    for (const std::size_t side : {later, 1 - later}) {
      if (Epilogue product(at, node[side]); product && product.add(node[1 - side])) {
        return product.build(node.type().shape);
      }
    }
    return {};
  }
  const bool raises = node.is(op::Relu) || node.is(op::AtLeast);
  if (!raises && !node.is(op::AtMost)) return {};
  const std::optional<double> bound = node.is(op::Relu) ? 0 : uniform_value(node[1]);
  Epilogue product(at, node[0]);
  if (!bound || !product || !product.clamp(raises ? *bound : -INFINITY, raises ? INFINITY : *bound)) return {};
  return product.build(node.type().shape);
}

Replacement scatter_into_sum(const Site& at) {
  for (std::size_t side = 0; side < 2 && at.node.is(op::Add); ++side) {
    Value term = at.node[side];
    if (term.is(op::Reshape) && at.uses(term) == 1) term = term.node()[0];
    const Node& sparse = term.node();
    if (!sparse.is(op::Scatter) || at.uses(term) != 1 || uniform_value(sparse[0]) != 0 ||
        sparse.attributes.string("combine") != "add") {
      continue;
    }
    return reshape(scatter(reshape(at.node[1 - side], term.shape()), sparse[1], sparse[2], "add"),
                   at.node.type().shape);
  }
  return {};
}

/// A small gradient stays in cache anyway, and its product may need the freedom to share out its depth.
Replacement fuse_update(const Site& at) {
  constexpr std::int64_t kLeastElements = 1 << 18;
  const Node& node = at.node;
  if ((!node.is(op::SgdUpdate) && !node.is(op::AdamUpdate)) || !at.has_kernel() || node[1].size() < kLeastElements) {
    return {};
  }
  const auto own = [&](Value x) {
    while (x.is(op::Reshape) && at.uses(x) == 1) x = x.node()[0];
    return x;
  };
  Value dense = own(node[1]);
  const Node& sparse = dense.node();
  const bool has_rows = sparse.is(op::Scatter) && at.uses(dense) == 1 && dense.shape()[0] == 1 &&
                        sparse.attributes.string("combine") == "add";
  if (has_rows) dense = own(sparse[0]);
  const bool has_product = dense.is(op::MatMul) && at.uses(dense) == 1;
  if (!has_product && !(has_rows && uniform_value(dense) == 0)) return {};

  const auto zeros = [&](Shape shape, DType dtype) { return node.graph->full({dtype, std::move(shape)}, 0); };
  Values operands{has_product ? dense.node()[0] : zeros({0, dense.size()}, dense.dtype()),
                  has_product ? dense.node()[1] : zeros({0}, dense.dtype()),
                  has_rows ? sparse[1] : zeros({1, 0}, DType::Int64),
                  has_rows ? sparse[2] : zeros({1, 0, 1}, dense.dtype()), node[0]};
  operands.insert(operands.end(), node.inputs.begin() + 2, node.inputs.end());
  return apply(op::FusedUpdate, std::move(operands),
               {{"of", std::string(node.op->name)},
                {"equation", has_product ? dense.node().attributes.string("equation") : "kn,k->n"}})
      .node()
      .results();
}

}  // namespace

void add_fusions(PatternRegistry& patterns) {
  patterns.add({.name = "ScatterIntoSum",
                .description = "Adds an embedding's gradient straight into the other gradients of its table",
                .phase = Phase::Lowering,
                .rewrite = scatter_into_sum});
  patterns.add({.name = "FuseEpilogues",
                .description = "Lets a product or a convolution add a bias and a residual, and apply Relu or Clip",
                .phase = Phase::Lowering,
                .rewrite = fuse_epilogue});
  patterns.add({.name = "FuseUpdates",
                .description = "Updates a large weight piece by piece as its gradient is made, which is never stored",
                .phase = Phase::Lowering,
                .rewrite = fuse_update});
  patterns.add(
      {.name = kFuseChains,
       .description = "Runs neighbouring kernels strip by strip, so that large tensors between them stay in cache",
       .phase = Phase::Planning});
  patterns.add({.name = kWinograd,
                .description = "Does 3x3 convolutions with a quarter of the multiplications, and rounds a little more",
                .phase = Phase::Planning});
}

}  // namespace intaglio
