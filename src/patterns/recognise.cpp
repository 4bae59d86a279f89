// Exporters spell functions out. These rewrites find them again, for their own derivatives and kernels.
#include <numbers>

#include "ir/fused.h"
#include "ir/op.h"
#include "patterns/registry.h"
#include "patterns/terms.h"

namespace intaglio {
namespace {

Replacement recognise_expm1(const Site& at) {
  Value x;
  if (at.match({op::Sub, {op::Exp, &x}, 1}) || at.match({op::Add, {op::Exp, &x}, -1})) return expm1(x);
  return {};
}

/// Narrow floats are summed between two casts.
Value before_float_cast(Value x) {
  return x.is(op::Cast) && is_float(x.dtype()) && is_float(x.node()[0].dtype()) ? x.node()[0] : x;
}

Replacement recognise_log_softmax(const Site& at) {
  Value shifted;
  Value total;
  if (!at.match({op::Sub, &shifted, {op::Broadcast, {op::Log, &total}}})) return {};
  total = before_float_cast(total);
  if (!total.is(op::ReduceSum)) return {};
  const Value powers = before_float_cast(total.node()[0]);
  const Ints& axes = total.node().attributes.ints("axes");
  if (axes.size() != 1 || !powers.is(op::Exp) || !powers.node()[0].same(shifted)) return {};
  return cast(log_softmax(widen(shifted), axes[0]), shifted.dtype());
}

Replacement recognise_softmax(const Site& at) {
  Value powers;
  Value all;
  if (!at.match({op::Div, &powers, {op::Broadcast, {op::ReduceSum, &all}}}) || !all.same(powers) ||
      !powers.is(op::Exp) || at.uses(powers) != 2) {
    return {};
  }
  const Ints& axes = at.node[1].node()[0].node().attributes.ints("axes");
  if (axes.size() != 1) return {};
  const Value x = powers.node()[0];
  const Value peak = x.is(op::Sub) && x.node()[1].is(op::Broadcast) ? x.node()[1].node()[0] : Value();
  const bool is_shifted =
      peak && peak.is(op::ReduceMax) && peak.node()[0].same(x.node()[0]) && peak.node().attributes.ints("axes") == axes;
  return softmax(is_shifted ? x.node()[0] : x, axes[0]);
}

/// Exporters write PyTorch's attention as softmax(scores + mask), with zeros in the place of NaN.
Replacement recognise_masked_softmax(const Site& at) {
  const Node& node = at.node;
  Value x;
  Value y;
  Value same;
  if (at.match({op::Softmax, {op::Add, &x, &y}}) && node.attributes.integer("axis") == x.rank() - 1) {
    return apply(op::MaskedSoftmax, x.is(op::Broadcast) ? Values{y, x} : Values{x, y}, {{"zeroes_nan", 0}});
  }
  if (!at.match({op::Select, {op::Equal, {op::Equal, &y, &same}, 0}, 0}) || !y.same(same) || !y.same(node[2]) ||
      at.uses(y) != 3) {
    return {};
  }
  const Node& plain = y.node();
  if (!plain.is(op::MaskedSoftmax) && !(plain.is(op::Softmax) && plain.attributes.integer("axis") == y.rank() - 1)) {
    return {};
  }
  return apply(op::MaskedSoftmax, {plain[0], plain.is(op::Softmax) ? full_like(y, 0) : plain[1]}, {{"zeroes_nan", 1}});
}

/// The coefficients of 1, x, x^2 and x^3.
using Cubic = std::array<double, 4>;

std::optional<Cubic> as_cubic(Value value, Value x, int depth = 7) {
  if (value.same(x)) return Cubic{0, 1};
  if (const std::optional<double> number = uniform_value(value)) return Cubic{*number};
  const Node& node = value.node();
  const bool divides = node.is(op::Div) && uniform_value(node[1]);
  if (depth == 0 || !(node.is(op::Add) || node.is(op::Mul) || divides)) return {};
  const std::optional<Cubic> a = as_cubic(node[0], x, depth - 1);
  const std::optional<Cubic> b = !a        ? a
                                 : divides ? Cubic{1 / *uniform_value(node[1])}
                                           : as_cubic(node[1], x, depth - 1);
  if (!a || !b) return {};
  Cubic result{};
  for (std::size_t i = 0; i < result.size(); ++i) {
    if (node.is(op::Add)) result[i] = (*a)[i] + (*b)[i];
    for (std::size_t k = 0; k < result.size() && !node.is(op::Add); ++k) {
      const double term = (*a)[i] * (*b)[k];
      if (term != 0 && i + k >= result.size()) return {};
      if (term != 0) result[i + k] += term;
    }
  }
  return result;
}

/// x * (1 + erf(x / sqrt(2))) / 2, or its approximation by tanh, with the factors and the terms in any order.
Replacement recognise_gelu(const Site& at) {
  if (!at.node.is(op::Mul) || at.node.type().dtype != DType::Float32) return {};
  const auto [pair, outer] = unscaled(at, at.node.result());
  if (!pair.is(op::Mul) || (&pair.node() != &at.node && at.uses(pair) != 1)) return {};
  for (std::size_t side = 0; side < 2; ++side) {
    const auto [x, first] = unscaled(at, pair.node()[side]);
    const auto [sum, second] = unscaled(at, pair.node()[1 - side]);
    if (!sum.is(op::Add) || outer * first * second != 0.5) continue;
    const std::size_t one = uniform_value(sum.node()[0]) ? 0 : 1;
    const Node& curve = sum.node()[1 - one].node();
    if (uniform_value(sum.node()[one]) != 1 || !(curve.is(op::Erf) || curve.is(op::Tanh))) continue;
    const Cubic wanted =
        curve.is(op::Erf) ? Cubic{0, 1 / std::numbers::sqrt2} : Cubic{0, kGeluSlope / 2, 0, kGeluCurvature / 2};
    if (const std::optional<Cubic> found = as_cubic(curve[0], x);
        found && std::ranges::equal(*found, wanted, is_about)) {
      return apply(curve.is(op::Erf) ? op::Gelu : op::TanhGelu, {x});
    }
  }
  return {};
}

/// What `value` is the mean of, along the last axis.
Value averaged(const Site& at, Value value) {
  const bool scales = (value.is(op::Div) || value.is(op::Mul)) && uniform_value(value.node()[1]);
  if (!scales || !value.node()[0].is(op::ReduceSum) || at.uses(value.node()[0]) != 1) return {};
  const Node& total = value.node()[0].node();
  const double number = uniform_value(value.node()[1]).value_or(0);
  const bool is_mean = total.attributes.ints("axes") == Ints{value.rank() - 1} &&
                       is_about(value.is(op::Div) ? number : 1 / number, static_cast<double>(total[0].shape().back()));
  return is_mean ? total[0] : Value();
}

/// x / sqrt(mean(x^2) + epsilon) is RMS normalisation, and for x - mean(x) it is layer normalisation.
Replacement recognise_unit_rows(const Site& at) {
  Value x;
  Value moment;
  Value epsilon;
  // A form lasts no longer than the call that it is written in.
  const auto matches = [&](const Form& padded) {
    const auto times = [&](const Form& factor) {
      return at.match({op::Mul, &x, {op::Broadcast, factor}}) || at.match({op::Mul, {op::Broadcast, factor}, &x});
    };
    return at.match({op::Div, &x, {op::Broadcast, {op::Sqrt, padded}}}) || times({op::Div, 1, {op::Sqrt, padded}}) ||
           times({op::Pow, padded, -0.5});
  };
  if (!matches({op::Add, &moment, &epsilon}) || !uniform_value(epsilon) || is_narrow_float(x.dtype())) return {};
  const Value squares = averaged(at, moment);
  if (!squares || !squares.is(op::Mul) || !squares.node()[0].same(x) || !squares.node()[1].same(x)) return {};
  const double small = uniform_value(epsilon).value_or(0);
  const Value ones = x.graph().full({x.dtype(), {x.shape().back()}}, 1);
  const Node& shift = x.node();
  if (x.is(op::Sub) && shift[1].is(op::Broadcast) && averaged(at, shift[1].node()[0]).same(shift[0])) {
    return normalize(shift[0], ones, full_like(ones, 0), {x.rank() - 1}, small).y;
  }
  return rms_normalize(x, ones, small);
}

/// Takes the scale and the bias that follow a normalisation of rows into it.
Replacement take_in_affine(const Site& at) {
  const Node& node = at.node;
  const std::size_t place = node.is(op::Mul) ? 1 : 2;
  for (std::size_t side = 0; side < 2 && (node.is(op::Mul) || node.is(op::Add)); ++side) {
    const Node& norm = node[side].node();
    const bool is_of_rows = norm.is(op::RmsNormalize) || (norm.is(op::Normalize) && normalizes_rows(norm));
    if (!is_of_rows || node[side].index() != 0 || place >= norm.inputs.size() || !node[1 - side].is(op::Broadcast)) {
      continue;
    }
    const Value row = node[1 - side].node()[0];
    int uses = 0;
    for (const Value result : norm.results()) uses += at.uses(result);
    const bool is_free =
        (place == 2 || uniform_value(norm[1]) == 1) && (norm.inputs.size() == 2 || is_left_out(norm, 2));
    if (uses != 1 || !is_free || row.shape() != norm[1].shape()) continue;
    Values operands = norm.inputs;
    operands[place] = row;
    return apply(*norm.op, std::move(operands), norm.attributes);
  }
  return {};
}

Replacement recognise_normalization(const Site& at) {
  if (!at.node.is(op::Mul) && !at.node.is(op::Div) && !at.node.is(op::Add)) return {};
  Replacement unit = recognise_unit_rows(at);
  return unit.values.empty() ? take_in_affine(at) : unit;
}

}  // namespace

void add_recognitions(PatternRegistry& patterns) {
  patterns.add({.name = "RecogniseExpm1",
                .description = "Turns exp(x) - 1, as exporters write it, back into the accurate expm1(x)",
                .phase = Phase::Forward,
                .rewrite = recognise_expm1});
  patterns.add({.name = "RecogniseLogSoftmax",
                .description = "Turns x - log(sum(exp(x))) into a LogSoftmax, which is accurate near 0",
                .phase = Phase::Forward,
                .rewrite = recognise_log_softmax});
  patterns.add({.name = "RecogniseSoftmax",
                .description = "Turns exp(x) / sum(exp(x)) into a Softmax",
                .phase = Phase::Forward,
                .rewrite = recognise_softmax});
  patterns.add({.name = "RecogniseMaskedSoftmax",
                .description = "Joins a softmax with the mask before it and the removal of NaN after it",
                .phase = Phase::Forward,
                .rewrite = recognise_masked_softmax});
  patterns.add({.name = "RecogniseGelu",
                .description = "Turns the formulas of GELU, with erf or with tanh, back into one GELU",
                .phase = Phase::Forward,
                .rewrite = recognise_gelu});
  patterns.add({.name = "RecogniseNormalization",
                .description = "Turns the formulas of layer and RMS normalisation back into one op",
                .phase = Phase::Forward,
                .rewrite = recognise_normalization});
}

}  // namespace intaglio
