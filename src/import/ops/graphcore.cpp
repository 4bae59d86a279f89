// PopART's element-wise operators, and those that make or rearrange tensors.
#include "import/ops/graphcore.h"

#include <numbers>

#include "import/ops/standard.h"
#include "import/registry.h"

namespace intaglio {
namespace {

/// Gives PopART's domain an operator of the standard one, as it was in some version.
void add_alias(OperatorRegistry& ops, const std::string& name, std::int64_t version) {
  const Operator* standard = ops.find("", name, version);
  ops.add(name, graphcore(), standard->definition, standard->meaning);
}

Value rounded_away_from_zero(Value x) {
  const Value even = apply(op::Round, {x});
  return detach(select(equal(abs(x - even), 0.5), x + sign(x) * 0.5, even));
}

/// The ratio is always of the shorter side to the longer, which keeps it and its gradient finite on both axes.
Value angle(Value y, Value x) {
  const Value is_diagonal = equal(abs(y), INFINITY) & equal(abs(x), INFINITY);
  y = select(is_diagonal, sign(y), y);
  x = select(is_diagonal, sign(x), x);
  const Value is_steep = abs(y) > abs(x);
  const Value longer = select(is_steep, y, x);
  const Value ratio = select(is_steep, -x, y) / select(equal(longer, 0), INFINITY, longer);
  const Value half_turn = select(y < 0, -std::numbers::pi, scalar_like(x, std::numbers::pi));
  return apply(op::Atan, {ratio}) + select(is_steep, half_turn / 2, select(x < 0, half_turn, 0));
}

Value scaled_sum(const Call& call) {
  const auto term = [&](std::size_t input, const char* attribute) {
    const Value x = widen(call[input]);
    return call[input + 2] ? x * cast(call[input + 2], x.dtype()) : x * call.real(attribute);
  };
  return cast(term(0, "scale0") + term(1, "scale1"), call[0].dtype());
}

Value incremented(const Call& call) {
  const Value x = widen(call[0]);
  expect(is_float(x.dtype()) ? call.real("modulus") != 0 : std::abs(call.real("modulus")) >= 1, "the modulus is 0");
  return cast(as_standard(call, "Mod", {x + call.real("increment"), scalar_like(x, call.real("modulus"))})[0],
              call[0].dtype());
}

Value with_constant(const Call& call) {
  Values operands{call[0], scalar_like(call[0], call.real("value"))};
  if (!call.flag("scalar_in_index")) std::swap(operands[0], operands[1]);
  return as_standard(call, call.choice("op", {"Add", "Sub", "Mul", "Div", "Pow"}), operands)[0];
}

Value times_power_of_two(Value x, Value exponent) { return x * pow(2, cast(exponent, x.dtype())); }

/// Graphcore's two formats have no infinity and no negative zero.
Value scaled_to_float8(const Call& call) {
  const bool is_143 = call.choice("to", {"FLOAT8_143", "FLOAT8_152"}) == "FLOAT8_143";
  const auto to = static_cast<std::int64_t>(is_143 ? DType::Float8E4M3FNUZ : DType::Float8E5M2FNUZ);
  return as_standard(call, "Cast", {times_power_of_two(widen(call[0]), call[1])}, {{"to", to}})[0];
}

Value subsampled(const Call& call) {
  const Value x = call[0];
  const Ints& strides = call.ints("strides");
  expect(std::ssize(strides) == x.rank() && std::ranges::all_of(strides, [](std::int64_t step) { return step > 0; }),
         "the strides {} do not fit {}", strides, x.shape());
  Shape sizes = x.shape();
  for (std::int64_t axis = 0; axis < x.rank(); ++axis) {
    if (sizes[axis] > 0) sizes[axis] = ((sizes[axis] - 1) / strides[axis]) + 1;
  }
  return slice(x, Ints(x.rank()), sizes, strides);
}

/// Init numbers the types as PopART 3.4 does, and not as ONNX.
Value initialized(const Call& call) {
  using enum DType;
  constexpr std::array kTypes{UInt8,  Int8,   Float8E4M3FNUZ, Float8E5M2FNUZ, UInt16,  Int16,    Int32,  Int64,
                              UInt32, UInt64, Bool,           Float32,        Float16, BFloat16, Float64};
  const std::int64_t number = call.integer("data_type");
  expect(number >= 0 && number < std::ssize(kTypes), "the data_type {} is not supported", number);
  return call.graph().full({kTypes[number], call.ints("shape")}, 0);
}

void add_graphcore_functions(OperatorRegistry& ops) {
  const Definition exemplary{.inputs = {{"input", one_of(DType::Float16, DType::Float32)}}};
  ops.add("Expm1", graphcore(), exemplary, just(op::Expm1));
  ops.add("Log1p", graphcore(), exemplary, just(op::Log1p));

  const Definition real{.inputs = {{"X", kFloats}}};
  ops.add("Gelu", graphcore(), real, [](const Call& call) { return gelu(call[0], true); });
  ops.add("GeluErf", graphcore(), real, [](const Call& call) { return gelu(call[0], false); });
  ops.add("Swish", graphcore(), real, [](const Call& call) { return as_standard(call, "Swish", call.operands()); });
  ops.add("Round", graphcore(), real, [](const Call& call) { return rounded_away_from_zero(call[0]); });
  ops.add("NearbyInt", graphcore(), real, just(op::Round));
  ops.add("Atan2", graphcore(), {.inputs = {{"Y", kFloats}, {"X", like(0)}}},
          [](const Call& call) { return cast(angle(widen(call[0]), widen(call[1])), call[0].dtype()); });
  ops.add("ScaledAdd", graphcore(),
          {{{"A", kFloats}, {"B", like(0)}, {"scale0", kFloats, Arity::Optional}, {"scale1", kFloats, Arity::Optional}},
           {{"scale0", 1.0}, {"scale1", 1.0}}},
          scaled_sum);

  const InputRule number{"X", kNumbers};
  ops.add("Square", graphcore(), {.inputs = {number}}, [](const Call& call) { return square(call[0]); });
  ops.add("Scale", graphcore(), {{number}, {{"scale", 1.0}}}, [](const Call& call) {
    const Value x = is_float(call[0].dtype()) ? widen(call[0]) : cast(call[0], DType::Float64);
    return cast(x * call.real("scale"), call[0].dtype());
  });
  ops.add("Fmod", graphcore(), {.inputs = {number, {"Y", like(0)}}}, just(op::Rem));
  ops.add("Remainder", graphcore(), {.inputs = {number, {"Y", like(0)}}},
          [](const Call& call) { return as_standard(call, "Mod", call.operands()); });
  ops.add("IncrementMod", graphcore(), {{number}, {required("increment", 0.0), required("modulus", 0.0)}}, incremented);
  ops.add("BinaryConstScalar", graphcore(),
          {{number}, {required("value", 0.0), required("op", ""), required("scalar_in_index", 0)}}, with_constant);

  for (const char* name : {"BitwiseNot", "BitwiseAnd", "BitwiseOr", "BitwiseXor"}) add_alias(ops, name, 18);
  ops.add("BitwiseXnor", graphcore(), {.inputs = {{"A", kIntegers}, {"B", like(0)}}},
          [](const Call& call) { return as_standard(call, "BitwiseNot", {call[0] ^ call[1]}); });

  const InputRule exponent = setting("log2_scale", kSigned);
  ops.add("Pow2ScaleThenCast", graphcore(),
          {.inputs = {{"X", kFloats}, exponent},
           .attributes = {required("to", "")},
           .result = kUnknown,
           .note = "FLOAT8_143 is float8_e4m3fnuz and FLOAT8_152 is float8_e5m2fnuz. Both saturate."},
          scaled_to_float8);
  ops.add(
      "CastThenPow2Scale", graphcore(),
      {.inputs = {{"X", kSmallFloats}, exponent}, .attributes = {allowed("to", 0)}, .result = one_of(DType::Float16)},
      [](const Call& call) {
        return cast(times_power_of_two(as_real(call[0], DType::Float32), call[1]), DType::Float16);
      });
}

void add_arrangements(OperatorRegistry& ops) {
  const InputRule data{"X", kAny};
  for (const char* name : {"Reshape", "Slice", "DepthToSpace"}) add_alias(ops, name, 1);
  ops.add("Reverse", graphcore(), {{data}, {{"dimensions", Ints()}}},
          [](const Call& call) { return copy(flip(call[0], axes_within(call.ints("dimensions"), call[0].rank()))); });
  ops.add("Subsample", graphcore(), {{data}, {required("strides", Ints())}}, subsampled);
  ops.add("Detach", graphcore(), {.inputs = {data}}, just(op::Detach));
  ops.add("Nop", graphcore(), {.inputs = {data}}, just(op::Copy));

  ops.add("Init", graphcore(),
          {.attributes = {required("shape", Ints()),
                          required("data_type", 0),
                          {"tensor_type", 0},
                          {"init_type", 0},
                          {"batch_axis", -1}},
           .result = kUnknown,
           .note = "It always gives zeros. The data_type is numbered as in PopART 3.4, where float32 is 11."},
          initialized);
  ops.add("Zeros", graphcore(),
          {.attributes = {required("shape", Ints()), {"dtype", 1}}, .result = kUnknown, .result_attribute = "dtype"},
          [](const Call& call) { return call.graph().full({call.dtype("dtype"), call.ints("shape")}, 0); });
  ops.add("ZerosLike", graphcore(), {.inputs = {data}}, [](const Call& call) { return full_like(call[0], 0); });
}

}  // namespace

void add_graphcore(OperatorRegistry& ops) {
  add_graphcore_functions(ops);
  add_arrangements(ops);
  add_graphcore_indexing(ops);
  add_graphcore_layers(ops);
  add_graphcore_losses(ops);
  add_graphcore_system(ops);
}

}  // namespace intaglio
