// Operators on quantised operands. They work in float32, which has the fast kernels.
#include <bit>

#include "import/ops/quantization.h"
#include "import/ops/standard.h"
#include "import/registry.h"

namespace intaglio {
namespace {

constexpr TypeSet kFloat32 = one_of(DType::Float32);
constexpr TypeSet kInt32 = one_of(DType::Int32);

/// Winograd's convolution would round sums of whole numbers, so this one is a product from the start.
Value exact_convolution(const Call& call, Value x, Value filter, Value bias = {}) {
  Value y = as_standard(call, "Conv", {x, filter}, call.attributes())[0].node()[0];
  if (call.integer("group") == 1) y = decompose(y.node())[0];
  expect(!bias || bias.shape() == Shape{y.shape().back()}, "the bias does not fit {} channels", y.shape().back());
  return channels_second(bias ? y + bias : y);
}

/// A scale or zero point for each row or column of `matrix`, which a product sums along the axis `summed`, -1 or -2.
Value per_line(Value parameter, Value matrix, std::int64_t summed) {
  if (!parameter || parameter.size() == 1) return per_tensor(parameter);
  const Value lines = parameter.rank() == 1 ? with_axis(parameter, 2 + summed) : parameter;
  const auto fits = [](std::int64_t size, std::int64_t whole) { return size == 1 || size == whole; };
  expect(lines.rank() <= matrix.rank() && lines.shape().end()[summed] == 1 &&
             std::equal(lines.shape().rbegin(), lines.shape().rend(), matrix.shape().rbegin(), fits),
         "a scale or zero point of shape {} does not fit the {} of {}", parameter.shape(),
         summed == -1 ? "rows" : "columns", matrix.shape());
  return lines;
}
Value left_factor(Value a, Value zero_point) { return centred(a, per_line(zero_point, a, -1)); }
Value right_factor(Value b, Value zero_point) { return centred(b, per_line(zero_point, b, -2)); }
Value filter_factor(Value w, Value zero_point) { return centred(w, per_axis(zero_point, w, 0)); }

/// The int32 result of a product of centred bytes that sums `depth` terms. Sums in float32 are exact only up to 2^24,
/// so a deep one takes `b` a few bits at a time.
Value integer_product(const std::function<Value(Value, Value)>& product, Value a, Value b, std::int64_t depth) {
  const Value real = product(a, b);
  const auto room = static_cast<std::uint64_t>(kExactInFloat / 255 / std::max<std::int64_t>(depth, 1));
  if (room < 2) return surrogate(cast(product(cast(a, DType::Float64), cast(b, DType::Float64)), DType::Int32), real);
  const auto base = static_cast<double>(std::bit_floor(room));
  Value total = a.graph().full({DType::Int32, {}}, 0);
  double unit = 1;
  while (unit * base < 256) {
    const Value rest = floor(b / base);
    total = total + cast(product(a, b - rest * base), DType::Int32) * unit;
    b = rest;
    unit *= base;
  }
  return surrogate(total + cast(product(a, b), DType::Int32) * unit, real);
}

Value matmul_integer(const Call& call) {
  return integer_product([](Value a, Value b) { return matmul(a, b); }, left_factor(call[0], call[2]),
                         right_factor(call[1], call[3]), call[0].rank() > 0 ? call[0].shape().back() : 0);
}

Value conv_integer(const Call& call) {
  const Value w = call[1];
  expect(w.rank() > 2, "cannot convolve {} with a filter of shape {}", call[0].shape(), w.shape());
  return integer_product([&](Value x, Value filter) { return exact_convolution(call, x, filter); },
                         centred(call[0], per_tensor(call[2])), filter_factor(w, call[3]),
                         element_count(between(w.shape(), 1, w.rank())));
}

/// The product of two quantised matrices, as sums of integers and the scale that they have.
struct ScaledProduct {
  ScaledProduct(const Quantized& a, const Quantized& b)
      : sums(matmul(left_factor(a.x, a.zero_point), right_factor(b.x, b.zero_point))),
        scale(cast(per_line(a.scale, a.x, -1), DType::Float32) * cast(per_line(b.scale, b.x, -2), DType::Float32)) {
    // A vector operand leaves no axis in the result.
    if (scale.rank() > 0 && a.x.rank() == 1) scale = without_axis(scale, scale.rank() - 2);
    if (scale.rank() > 0 && b.x.rank() == 1) scale = without_axis(scale, scale.rank() - 1);
  }

  Value plus(Value bias) const { return bias ? sums * scale + broadcast(bias, sums.shape()) : sums * scale; }

  Value sums;
  Value scale;
};

/// A tensor that is followed by its scale and its zero point among the inputs.
Quantized triple(const Call& call, std::size_t first) { return {call[first], call[first + 1], call[first + 2]}; }

Value dequantized(const Call& call, std::size_t first) {
  return centred(call[first], per_tensor(call[first + 2])) * per_tensor(call[first + 1]);
}

/// `sums * scale`, quantised by the scale at input `first` and the zero point after it.
Value requantized(const Call& call, std::size_t first, Value sums, Operand scale = 1) {
  const Value zero_point = per_tensor(call[first + 1]);
  return quantize(sums * (scale / cast(per_tensor(call[first]), DType::Float32)), zero_point,
                  (zero_point ? zero_point : call[0]).dtype());
}

/// Runs `work` with the channels second, even if the node has them last.
Value in_standard_layout(const Call& call, Value x, const std::function<Value(Value)>& work) {
  if (!call.has("channels_last") || !call.flag("channels_last")) return work(x);
  expect(x.rank() >= 2, "an input of shape {} has no channels", x.shape());
  return channels_last(work(channels_second(x)));
}

Value qlinear_conv(const Call& call) {
  return in_standard_layout(call, centred(call[0], per_tensor(call[2])), [&](Value x) {
    const Value bias = call[8] ? centred(call[8], {}) : Value();
    const Value sums = exact_convolution(call, x, filter_factor(call[3], call[5]), bias);
    return requantized(call, 6, sums, per_tensor(call[1]) * per_axis(call[4], sums, 1));
  });
}

Value qgemm(const Call& call) {
  Quantized a = triple(call, 0);
  Quantized b = triple(call, 3);
  expect(a.x.rank() == 2 && b.x.rank() == 2, "cannot multiply {} by {}: both must be matrices", a.x.shape(),
         b.x.shape());
  if (call.flag("transA")) a.x = transpose(a.x, {1, 0});
  if (call.flag("transB")) b.x = transpose(b.x, {1, 0});
  auto [sums, scale] = ScaledProduct(a, b);
  if (call[6]) sums = sums + broadcast(centred(call[6], {}), sums.shape());
  scale = scale * call.real("alpha");
  return call[7] ? requantized(call, 7, sums, scale) : sums * scale;
}

Value qlinear_concat(const Call& call) {
  Values parts;
  for (std::size_t first = 2; first < call.operands().size(); first += 3) {
    expect(call[first + 2] && kBytes.has(call[first].dtype()) && kFloat32.has(call[first + 1].dtype()),
           "each tensor must be of bytes, and be followed by a float32 scale and a zero point");
    parts.push_back(dequantized(call, first));
  }
  return requantized(call, 0, as_standard(call, "Concat", parts, call.attributes())[0]);
}

/// The inputs of an operator: each operand with its scale and zero point, and then the result's.
std::vector<InputRule> qlinear_inputs(const Names& operands, Arity zero_points, TypeSet types = kBytes,
                                      TypeSet scales = kFloat32) {
  std::vector<InputRule> inputs;
  for (const std::string& name : operands) {
    const auto first = static_cast<int>(inputs.size());
    inputs.push_back({name, types});
    inputs.push_back(setting(name + "_scale", scales));
    inputs.push_back(setting(name + "_zero_point", like(first), zero_points));
  }
  inputs.push_back(setting("y_scale", scales));
  inputs.push_back(setting("y_zero_point", types, zero_points));
  return inputs;
}

Definition qlinear_conv_definition() {
  Definition definition{.inputs = qlinear_inputs({"x", "w"}, Arity::Required),
                        .attributes = window_attributes({allowed("kernel_shape", Ints()), {"group", 1}}),
                        .result = like(7)};
  definition.inputs.push_back({"B", kInt32, Arity::Optional});
  return definition;
}

/// What ONNX Runtime's quantiser writes, and what its optimiser fuses that into.
void add_microsoft_products(OperatorRegistry& ops, const Since& microsoft) {
  const InputRule bias{"bias", kFloat32, Arity::Optional};
  ops.add("DynamicQuantizeMatMul", microsoft,
          {.inputs = {{"A", kFloat32},
                      {"B", kBytes},
                      setting("b_scale", kFloat32),
                      optional_setting("b_zero_point", like(1)),
                      bias}},
          [](const Call& call) { return ScaledProduct(quantize_dynamically(call[0]), triple(call, 1)).plus(call[4]); });
  ops.add("MatMulIntegerToFloat", microsoft,
          {.inputs = {{"A", kBytes},
                      {"B", kBytes},
                      setting("a_scale", kFloats),
                      setting("b_scale", like(2)),
                      optional_setting("a_zero_point", like(0)),
                      optional_setting("b_zero_point", like(1)),
                      {"bias", like(2), Arity::Optional}},
           .result = like(2)},
          [](const Call& call) {
            const ScaledProduct product({call[0], call[2], call[4]}, {call[1], call[3], call[5]});
            return cast(product.plus(call[6] ? cast(call[6], DType::Float32) : Value()), call[2].dtype());
          });

  std::vector<InputRule> inputs = qlinear_inputs({"A", "B"}, Arity::Required);
  inputs.insert(inputs.begin() + 6, {"C", kInt32, Arity::Optional});
  inputs[7].arity = inputs[8].arity = Arity::Optional;
  ops.add("QGemm", microsoft,
          {.inputs = inputs, .attributes = {{"alpha", 1.0}, {"transA", 0}, {"transB", 0}}, .result = kUnknown}, qgemm);

  Definition convolution = qlinear_conv_definition();
  convolution.attributes.push_back({"channels_last", 0});
  ops.add("QLinearConv", microsoft, convolution, qlinear_conv);
}

/// QLinearAdd is an Add between dequantising and quantising, and so on.
void add_microsoft_wrappers(OperatorRegistry& ops, const Since& microsoft) {
  for (const std::string name : {"Add", "Mul"}) {
    ops.add("QLinear" + name, microsoft, {.inputs = qlinear_inputs({"A", "B"}, Arity::Optional)},
            [name](const Call& call) {
              return requantized(call, 6, as_standard(call, name, {dequantized(call, 0), dequantized(call, 3)})[0]);
            });
  }
  const auto add_unary = [&](const std::string& name, std::vector<AttributeRule> attributes) {
    ops.add("QLinear" + name, microsoft,
            {.inputs = qlinear_inputs({"X"}, Arity::Optional), .attributes = std::move(attributes)},
            [name](const Call& call) {
              const std::int64_t opset = call.has("opset") ? std::max<std::int64_t>(call.integer("opset"), 1) : 19;
              const auto work = [&](Value x) { return as_standard(call, name, {x}, call.attributes(), opset)[0]; };
              return requantized(call, 3, in_standard_layout(call, dequantized(call, 0), work));
            });
  };
  add_unary("Sigmoid", {});
  add_unary("LeakyRelu", {allowed("alpha", 0.0)});
  add_unary("Softmax", {{"axis", -1}, required("opset", 0)});
  add_unary("GlobalAveragePool", {{"channels_last", 0}});
  add_unary("AveragePool",
            window_attributes(
                {required("kernel_shape", Ints()), {"ceil_mode", 0}, {"count_include_pad", 0}, {"channels_last", 0}}));
  ops.add("QLinearConcat", microsoft,
          {.inputs = {setting("Y_scale", kFloat32),
                      setting("Y_zero_point", kBytes),
                      {"inputs", kBytes | kFloat32, Arity::Variadic}},
           .attributes = {required("axis", 0)},
           .result = like(1)},
          qlinear_concat);
}

}  // namespace

void add_quantized_operators(OperatorRegistry& ops) {
  const auto integer_inputs = [](const std::string& a, const std::string& b) {
    return std::vector<InputRule>{{a, kBytes},
                                  {b, kBytes},
                                  optional_setting(a + "_zero_point", like(0)),
                                  optional_setting(b + "_zero_point", like(1))};
  };
  ops.add("MatMulInteger", since(10), {.inputs = integer_inputs("A", "B"), .result = kInt32}, matmul_integer);
  const Definition convolution = qlinear_conv_definition();
  ops.add("ConvInteger", since(10),
          {.inputs = integer_inputs("x", "w"), .attributes = convolution.attributes, .result = kInt32}, conv_integer);
  ops.add("QLinearConv", since(10), convolution, qlinear_conv);

  constexpr TypeSet kFloat8 =
      one_of(DType::Float8E4M3FN, DType::Float8E4M3FNUZ, DType::Float8E5M2, DType::Float8E5M2FNUZ);
  ops.add("QLinearMatMul", since(10),
          {.inputs = qlinear_inputs({"a", "b"}, Arity::Required, kBytes | kFloat8, kFloats), .result = like(7)},
          [](const Call& call) {
            const auto [sums, scale] = ScaledProduct(triple(call, 0), triple(call, 3));
            return requantized(call, 6, sums, scale);
          });
  add_microsoft_products(ops, since(1, "com.microsoft"));
  add_microsoft_wrappers(ops, since(1, "com.microsoft"));
}

}  // namespace intaglio
