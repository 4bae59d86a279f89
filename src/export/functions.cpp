// Element-wise functions that ONNX lacks, or that runtimes lack for some type.
#include <cmath>
#include <numbers>

#include "export/spelling.h"
#include "intaglio/extend/operators.h"
#include "ir/fused.h"
#include "ir/op.h"

namespace intaglio {
namespace {

/// The quotient makes up for the rounding of 1 + x.
Value spelled_log1p(Value x) {
  const Value sum = 1 + x;
  return select(equal(sum, 1) | equal(sum, INFINITY), x, log(sum) * (x / (sum - 1)));
}

/// Corrects the result of float32 by the tangent of its error.
Value precise_atan(Value x) {
  const Value slope = maximum(minimum(x, 1e30), -1e30);
  const Value guess = cast(apply(op::Atan, {cast(slope, DType::Float32)}), DType::Float64);
  return guess + (slope * cos(guess) - sin(guess)) / (cos(guess) + slope * sin(guess));
}

/// A Fourier series. Beyond 6, erf is 1 in float64; and the period leaves room for that on either side.
Value precise_erf(Value x) {
  constexpr double kStep = 0.25;
  Reals frequencies;
  Reals weights;
  for (int n = 1; n <= 25; ++n) {
    frequencies.push_back(2 * n * kStep);
    weights.push_back(std::exp(-n * n * kStep * kStep) / n);
  }
  const auto row = [&](const Reals& values) { return x.graph().constant(Tensor({std::ssize(values)}, values)); };
  const Value near = maximum(minimum(x, 6), -6);
  const Value waves = matmul(sin(reshape(near, {x.size(), 1}) * row(frequencies)), row(weights));
  return (near * kStep + reshape(waves, x.shape())) * (2 * std::numbers::inv_pi);
}

Value precise_asinh(Value x) { return sign(x) * log1p(abs(x) + abs(x) / (1 / abs(x) + sqrt(1 + square(1 / x)))); }
Value precise_acosh(Value x) { return log1p(x - 1 + sqrt(x - 1) * sqrt(x + 1)); }
Value precise_atanh(Value x) { return (log1p(x) - log1p(-x)) * 0.5; }
Value precise_asin(Value x) { return precise_atan(x / sqrt((1 - x) * (1 + x))); }
Value precise_acos(Value x) { return 2 * precise_atan(sqrt((1 - x) / (1 + x))); }
Value precise_tan(Value x) { return sin(x) / cos(x); }

template <Value (*kFormula)(Value)>
Replacement in_float64(const Node& node, Opset& /*opset*/) {
  return node.type().dtype == DType::Float64 ? kFormula(node[0]) : Replacement();
}

Replacement rounding(const Node& node, Opset& /*opset*/) {
  return is_float(node.type().dtype) ? Replacement() : node[0];
}

Replacement ordering(const Node& node, Opset& /*opset*/) {
  if (node[0].dtype() != DType::Bool) return {};
  return elementwise(*node.op, cast(node[0], DType::Int32), cast(node[1], DType::Int32));
}

Replacement bitwise(const Node& node, Opset& opset) {
  if (node.type().dtype != DType::Bool) opset.need(18, "bitwise work on integers");
  return {};
}

/// BitShift takes only unsigned numbers, and counts below their width.
Replacement shift(const Node& node, Opset& /*opset*/) {
  const bool is_left = node.is(op::ShiftLeft);
  // To the right, a negative number shifts as its complement does.
  const auto complemented = [&](Value x) {
    return is_left || !kSigned.has(x.dtype()) ? x : select(node[0] < 0, -1 - x, x);
  };
  const Value count = cast(node[1], DType::UInt64);
  const Value moved = standard("BitShift", {cast(complemented(node[0]), DType::UInt64), count},
                               {{"direction", std::string(is_left ? "LEFT" : "RIGHT")}});
  return complemented(cast(select(count < 64, moved, 0), node.type().dtype));
}

Replacement conversion(const Node& node, Opset& /*opset*/) {
  // ONNX rounds a float to the nearest small integer, where we truncate.
  const DType to = node.type().dtype;
  return kSmallIntegers.has(to) && is_float(node[0].dtype()) ? cast(cast(node[0], DType::Int32), to) : Replacement();
}

Replacement clip(const Node& node, Opset& /*opset*/) {
  if (!node[0].is(op::AtLeast) || !is_float(node.type().dtype)) return {};
  const Node& raised = node[0].node();
  const std::optional<double> low = uniform_value(raised[1]);
  const std::optional<double> high = uniform_value(node[1]);
  if (!low || !high || !(*low <= *high)) return {};
  return standard("Clip", {raised[0], scalar_like(node[0], *low), scalar_like(node[0], *high)});
}

using N = const Node&;

}  // namespace

void spell_functions(Spellings& spellings) {
  spellings.late.insert({
      {&op::Copy, [](N node, Opset&) -> Replacement { return node[0]; }},
      // Standard operators have no way to fail on purpose.
      {&op::Require, [](N node, Opset&) -> Replacement { return node[0]; }},
      {&op::Cast, conversion},
      {&op::Floor, rounding},
      {&op::Ceil, rounding},
      {&op::Round, rounding},
      {&op::Relu, [](N node, Opset&) { return is_float(node.type().dtype) ? Replacement() : maximum(node[0], 0); }},
      {&op::AtMost, clip},
      {&op::Expm1,
       [](N node, Opset&) -> Replacement {
         const Value x = widen(node[0]);
         return cast(tanh(x * 0.5) * (exp(x) + 1), node.type().dtype);
       }},
      {&op::Log1p,
       [](N node, Opset&) -> Replacement { return cast(spelled_log1p(widen(node[0])), node.type().dtype); }},
      {&op::Erf, in_float64<precise_erf>},
      {&op::Tan, in_float64<precise_tan>},
      {&op::Asin, in_float64<precise_asin>},
      {&op::Acos, in_float64<precise_acos>},
      {&op::Atan, in_float64<precise_atan>},
      {&op::Asinh, in_float64<precise_asinh>},
      {&op::Acosh, in_float64<precise_acosh>},
      {&op::Atanh, in_float64<precise_atanh>},
      {&op::Sinh,
       [](N node, Opset&) { return has_layers(node[0].dtype()) ? standard("Sinh", {node[0]}) : Replacement(); }},
      {&op::Cosh,
       [](N node, Opset&) { return has_layers(node[0].dtype()) ? standard("Cosh", {node[0]}) : Replacement(); }},
      {&op::Rem,
       [](N node, Opset&) -> Replacement {
         if (is_float(node.type().dtype)) return standard("Mod", node.inputs, {{"fmod", 1}});
         return node[0] - node[0] / node[1] * node[1];
       }},
      {&op::BitAnd, bitwise},
      {&op::BitOr, bitwise},
      {&op::BitXor, bitwise},
      {&op::ShiftLeft, shift},
      {&op::ShiftRight, shift},
      {&op::Less, ordering},
      {&op::LessEqual, ordering},
      {&op::Equal,
       [](N node, Opset&) {
         const bool negates = node[0].dtype() == DType::Bool && uniform_value(node[1]) == 0;
         return negates ? standard("Not", {node[0]}) : Replacement();
       }},
      {&op::Select,
       [](N node, Opset&) {
         if (node.type().dtype != DType::Bool) return Replacement();
         return Replacement((node[0] & node[1]) | (logical_not(node[0]) & node[2]));
       }},
  });
}

}  // namespace intaglio
