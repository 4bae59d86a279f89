#include <numbers>

#include "import/ops/families.h"
#include "ir/fused.h"

namespace intaglio {
namespace {

/// The unused branch is kept finite, so that its zero gradient cannot become NaN.
Value exponential_unit(Value x, double alpha, double width = 1) {
  return select(x > 0, x, alpha * expm1(select(x > 0, 0, x) / width));
}

Value leaky(Value x, Operand slope) { return select(x > 0, x, x * slope); }

Value hard_sigmoid(Value x, double alpha, double beta) {
  const Value line = x * alpha + beta;
  return select(line >= 1, 1, relu(line));
}

Value parametric_relu(const Call& call) {
  const Value x = call[0];
  Value slope = call[1];
  // Before version 7, a list of slopes goes with the channels.
  if (call.opset() < 7 && slope.rank() == 1 && x.rank() > 2) {
    slope = reshape(slope, concatenated(slope.shape(), Shape(x.rank() - 2, 1)));
  }
  return leaky(x, broadcast(slope, x.shape()));
}

/// Before version 13, all the axes from `axis` on count as one.
void add_along_axis(OperatorRegistry& ops, const std::string& name, Value (*function)(Value, std::int64_t)) {
  ops.add(name, since(1), {.inputs = {{"input", kFloats}}, .attributes = {{"axis", 1}}}, [function](const Call& call) {
    const Value x = call[0];
    const std::int64_t axis = call.axis(x.rank());
    const Shape rows = concatenated(between(x.shape(), 0, axis), {element_count(between(x.shape(), axis, x.rank()))});
    return reshape(function(reshape(x, rows), axis), x.shape());
  });
  ops.add(name, since(13), {.inputs = {{"input", kFloats}}, .attributes = {{"axis", -1}}},
          [function](const Call& call) { return function(call[0], call.axis(call[0].rank())); });
}

Value hardmax(Value x, std::int64_t axis) {
  return cast(equal(iota(x.graph(), DType::Int64, x.shape(), axis), index_of(x, reduce_max(x, {axis}), axis)),
              x.dtype());
}

Values dropout(const Call& call) {
  const Value x = call[0];
  const bool file_says = call.has("is_test") ? !call.flag("is_test") : call[2] && call.known(2).item<bool>();
  const double ratio = !call.is_training(file_says) ? 0
                       : call[1]                    ? call.known(1).item<double>()
                       : call.has("ratio")          ? call.real("ratio")
                                                    : 0.5;
  expect(ratio >= 0 && ratio < 1, "the ratio is {}, but it must be at least 0 and below 1", ratio);
  const Value keep = ratio == 0 ? call.graph().full({DType::Bool, x.shape()}, 1) : call.random(x.shape()) >= ratio;
  const auto scaled = [&] { return cast(widen(x) * (1 / (1 - ratio)), x.dtype()); };
  return {ratio == 0 ? copy(x) : select(keep, scaled(), 0), call.opset() < 10 ? cast(keep, x.dtype()) : keep};
}

}  // namespace

/// log(1 + exp(x)), which never overflows. A selection stands for |x|, so that the derivative at 0 is 1/2.
Value softplus(Value x) { return select(x > 0, x, 0) + log1p(exp(select(x > 0, -x, x))); }

Value gelu(Value x, bool approximate) {
  return cast(apply(approximate ? op::TanhGelu : op::Gelu, {widen(x)}), x.dtype());
}

void add_activations(OperatorRegistry& ops) {
  const auto add = [&](const std::string& name, int version, std::vector<AttributeRule> attributes,
                       const Meaning& meaning) {
    ops.add(name, since(version), {.inputs = {{"X", kFloats}}, .attributes = std::move(attributes)}, meaning);
  };
  ops.add("Relu", since(1), {.inputs = {{"X", kFloats | kSigned}}}, just(op::Relu));
  add("Sigmoid", 1, {}, just(op::Sigmoid));
  add("LeakyRelu", 1, {{"alpha", 0.01F}}, [](const Call& call) { return leaky(call[0], call.real("alpha")); });
  ops.add("PRelu", since(1), {.inputs = {{"X", kNumbers}, {"slope", like(0)}}}, parametric_relu);
  add("ThresholdedRelu", 10, {{"alpha", 1.0}},
      [](const Call& call) { return select(call[0] > call.real("alpha"), call[0], 0); });
  add("Elu", 1, {{"alpha", 1.0}}, [](const Call& call) { return exponential_unit(call[0], call.real("alpha")); });
  add("Celu", 12, {{"alpha", 1.0}},
      [](const Call& call) { return exponential_unit(call[0], call.real("alpha"), call.real("alpha")); });
  add("Selu", 1, {{"alpha", 1.67326319F}, {"gamma", 1.05070102F}},
      [](const Call& call) { return call.real("gamma") * exponential_unit(call[0], call.real("alpha")); });
  add("HardSigmoid", 1, {{"alpha", 0.2F}, {"beta", 0.5}},
      [](const Call& call) { return hard_sigmoid(call[0], call.real("alpha"), call.real("beta")); });
  add("HardSwish", 14, {}, [](const Call& call) {
    return call[0] * select(call[0] <= -3, 0, select(call[0] >= 3, 1, call[0] * (1.0 / 6) + 0.5));
  });
  add("Softplus", 1, {}, [](const Call& call) { return softplus(call[0]); });
  add("Softsign", 1, {}, [](const Call& call) { return call[0] / (1 + abs(call[0])); });
  add("Mish", 18, {}, [](const Call& call) { return call[0] * tanh(softplus(call[0])); });
  add("Swish", 24, {{"alpha", 1.0}}, [](const Call& call) { return call[0] * sigmoid(call[0] * call.real("alpha")); });
  add("Gelu", 20, {{"approximate", "none"}},
      [](const Call& call) { return gelu(call[0], call.choice("approximate", {"none", "tanh"}) == "tanh"); });
  ops.add("SwiGLU", since(28), {.inputs = {{"A", kFloats}, {"B", like(0)}}, .attributes = {{"alpha", 1.0}}},
          [](const Call& call) { return call[0] * sigmoid(call[0] * call.real("alpha")) * call[1]; });
  ops.add(
      "GeGLU", since(29), {.inputs = {{"A", kFloats}, {"B", like(0)}}, .attributes = {{"approximate", "none"}}},
      [](const Call& call) { return gelu(call[0], call.choice("approximate", {"none", "tanh"}) == "tanh") * call[1]; });
  ops.add("Shrink", since(9), {.inputs = {{"input", kNumbers}}, .attributes = {{"bias", 0.0}, {"lambd", 0.5}}},
          [](const Call& call) {
            const Value x = is_float(call[0].dtype()) ? call[0] : cast(call[0], DType::Float64);
            const double bias = call.real("bias");
            return cast(select(x < -call.real("lambd"), x + bias, select(x > call.real("lambd"), x - bias, 0)),
                        call[0].dtype());
          });

  add_along_axis(ops, "Softmax", softmax);
  add_along_axis(ops, "LogSoftmax", log_softmax);
  add_along_axis(ops, "Hardmax", hardmax);

  ops.add("Dropout", since(1),
          {.inputs = {{"data", kFloats}}, .attributes = {{"is_test", 0}, {"ratio", 0.5}}, .outputs = 2}, dropout);
  ops.add("Dropout", since(7), {.inputs = {{"data", kFloats}}, .attributes = {{"ratio", 0.5}}, .outputs = 2}, dropout);
  ops.add("Dropout", since(12),
          {.inputs = {{"data", kFloats | kSmallFloats},
                      optional_setting("ratio", kFloats | kSmallFloats),
                      optional_setting("training_mode", kBool)},
           .attributes = {allowed("seed", 0)},
           .outputs = 2},
          dropout);
}

}  // namespace intaglio
