// Sees through views, and moves casts so that what is stored between two kernels has 16 bits.
#include "cuda/lower.h"

namespace intaglio::cuda {
namespace {

bool is_view(Value x) { return x.node().op->kind == Kind::View; }

bool only_places(const Node& node) { return node.is(op::Concat) || node.is(op::Pad); }

/// Of the narrower floats, one has no zero to pad with.
bool has_16_bits(DType dtype) { return dtype == DType::Float16 || dtype == DType::BFloat16; }

/// Whether it is a view of what is stored as `narrow` and was widened.
bool was_widened_from(Value x, DType narrow) {
  const Value wide = unviewed(x);
  return is_widening(wide) && wide.node()[0].dtype() == narrow;
}

/// Whether it is element-wise work, of a few steps, on what is stored in 16 bits.
bool follows_narrow(Value x, int steps) {
  const Value source = unviewed(x);
  if (source.size() < x.size() || source.node().op->kind != Kind::Elementwise || steps == 0) return false;
  return is_widening(source) ||
         std::ranges::any_of(source.node().inputs, [&](Value input) { return follows_narrow(input, steps - 1); });
}

}  // namespace

Viewed::Viewed(Value x) : base(x), layout(Layout::dense(x.shape())) {
  if (x.is(op::Full)) layout.strides.assign(x.rank(), 0);
  if (!is_view(x)) return;
  const Viewed source(x.node()[0]);
  if (std::optional<Layout> strided = x.node().op->view(x.node(), source.layout)) {
    base = source.base;
    layout = std::move(*strided);
  }
}

Value viewed_alike(Value x, Value base) {
  return is_view(x) ? apply(*x.node().op, {viewed_alike(x.node()[0], base)}, x.node().attributes) : base;
}

Value unviewed(Value x) {
  while (is_view(x)) x = x.node()[0];
  return x;
}

bool is_widening(Value x) {
  return x.is(op::Cast) && x.dtype() == DType::Float32 && is_narrow_float(x.node()[0].dtype());
}

Value narrowed(Value x, DType dtype) {
  if (was_widened_from(x, dtype)) return viewed_alike(x, unviewed(x).node()[0]);
  if (x.is(op::Transpose)) return apply(op::Transpose, {narrowed(x.node()[0], dtype)}, x.node().attributes);
  return cast(x, dtype);
}

Replacement cancel_casts(const Site& at) {
  if (!at.node.is(op::Cast) || !was_widened_from(at.node[0], at.node.type().dtype)) return {};
  return narrowed(at.node[0], at.node.type().dtype);
}

Replacement place_narrow(const Site& at) {
  const auto placed_as = [](const Node& node, DType dtype) {
    Values operands;
    for (const Value input : node.inputs) operands.push_back(narrowed(input, dtype));
    return apply(*node.op, std::move(operands), node.attributes);
  };
  const Node& node = at.node;
  if (only_places(node) && is_widening(unviewed(node[0]))) {
    const DType dtype = unviewed(node[0]).node()[0].dtype();
    const auto is_exact = [&](Value input) { return uniform_value(input) == 0 || was_widened_from(input, dtype); };
    if (has_16_bits(dtype) && std::ranges::all_of(node.inputs, is_exact)) {
      return cast(placed_as(node, dtype), DType::Float32);
    }
  }
  if (!node.is(op::Cast) || node[0].dtype() != DType::Float32 || !has_16_bits(node.type().dtype)) return {};
  Value wide = node[0];
  while (is_view(wide) && at.uses(wide) == 1) wide = wide.node()[0];
  if (!only_places(wide.node()) || at.uses(wide) != 1) return {};
  return viewed_alike(node[0], placed_as(wide.node(), node.type().dtype));
}

Replacement pool_narrow(const Site& at, DType narrow) {
  constexpr int kMostSteps = 6;
  const Node& node = at.node;
  const bool rounds = node.is(op::MaxPool) ? follows_narrow(node[0], kMostSteps)
                                           : node.is(op::MaxPoolGradient) && node[1].node().type().dtype == narrow;
  if (!rounds || node.type().dtype != DType::Float32) return {};
  Values operands = node.inputs;
  operands[0] = narrowed(operands[0], narrow);
  Values results = apply(*node.op, std::move(operands), node.attributes).node().results();
  results[0] = cast(results[0], DType::Float32);
  return results;
}

}  // namespace intaglio::cuda
