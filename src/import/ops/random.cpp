// Operators that draw random numbers.
#include <numbers>

#include "import/ops/families.h"

namespace intaglio {
namespace {

/// Uniform in [0, 1): in float64 and with 48 random bits for that type, and in float32 for any other.
Value unit(const Call& call, const Type& type) {
  if (type.dtype != DType::Float64) return call.random(type.shape);
  const Value halves = cast(call.random({2, element_count(type.shape)}), DType::Float64);
  return reshape(slice_axis(halves, 0, 0, 1) + slice_axis(halves, 0, 1, 1) * 0x1p-24, type.shape);
}

Value uniform(const Call& call, const Type& type) {
  const double low = call.real("low");
  const double high = call.real("high");
  const Value x = cast(unit(call, type) * (high - low) + low, type.dtype);
  return select(equal(x, high), low, x);  // rounding can reach the bound, which is excluded
}

/// Box and Muller's method.
Value normal(const Call& call, const Type& type) {
  const Value pairs = unit(call, {type.dtype, {2, element_count(type.shape)}});
  const Value radius = sqrt(-2 * log(1 - slice_axis(pairs, 0, 0, 1)));
  const Value x = radius * cos(slice_axis(pairs, 0, 1, 1) * (2 * std::numbers::pi));
  return cast(reshape(x * call.real("scale") + call.real("mean"), type.shape), type.dtype);
}

Type result_type(const Call& call, TypeSet possible) {
  const DType dtype = call.has("dtype") ? call.dtype("dtype") : call[0].dtype();
  expect(possible.has(dtype), "it cannot draw numbers of the type {}", dtype);
  return {dtype, call[0] ? call[0].shape() : call.ints("shape")};
}

Value bernoulli(const Call& call) {
  return cast(unit(call, call[0].type()) < widen(call[0]), result_type(call, kNumbers | kBool).dtype);
}

/// For logits [rows, classes] and uniform numbers [rows, samples], the classes in whose share of the row those fall.
Tensors chosen_classes(const Tensors& in) {
  const std::int64_t classes = in[0].shape()[1];
  const std::int64_t samples = in[1].shape()[1];
  std::vector<double> totals = in[0].to_vector<double>();
  Ints chosen;
  for (std::int64_t row = 0; row < in[0].shape()[0]; ++row) {
    const std::span<double> line = std::span(totals).subspan(row * classes, classes);
    const double peak = std::ranges::max(line);
    double total = 0;
    for (double& entry : line) entry = total += std::exp(entry - peak);
    if (std::isnan(total)) {
      fail<InputError>("row {} of the logits has NaN or infinity, or no class that is possible", row);
    }
    for (const double draw : in[1].values<double>().subspan(row * samples, samples)) {
      chosen.push_back(std::upper_bound(line.begin(), line.end() - 1, draw * total) - line.begin());
    }
  }
  return {Tensor(in[1].shape(), chosen)};
}

Value multinomial(const Call& call) {
  const Value logits = call[0];
  expect(logits.rank() == 2 && logits.shape()[1] > 0, "the logits are {}, not [batch, classes]", logits.shape());
  const Value draws = unit(call, {DType::Float64, {logits.shape()[0], call.integer("sample_size")}});
  const HostKernel choose{.name = "choose_classes", .types = {{DType::Int64, draws.shape()}}, .run = chosen_classes};
  return cast(on_host(choose, {logits, draws})[0], result_type(call, kIndices).dtype);
}

Definition seeded(std::vector<InputRule> inputs, std::vector<AttributeRule> attributes) {
  attributes.push_back(allowed("seed", 0.0));
  return {.inputs = std::move(inputs),
          .attributes = std::move(attributes),
          .result_attribute = "dtype",
          .note = "The session's seed decides the numbers, and the attribute `seed` is ignored"};
}

void add_distribution(OperatorRegistry& ops, const std::string& name, const AttributeRule& first,
                      const AttributeRule& second, Value (*draw)(const Call&, const Type&)) {
  const Meaning meaning = [draw](const Call& call) { return draw(call, result_type(call, kFloats)); };
  ops.add(name, since(1), seeded({}, {first, second, {"dtype", 1}, required("shape", Ints())}), meaning);
  ops.add(name + "Like", since(1), seeded({setting("input", kAny)}, {first, second, allowed("dtype", 0)}), meaning);
}

}  // namespace

void add_random(OperatorRegistry& ops) {
  add_distribution(ops, "RandomUniform", {"low", 0.0}, {"high", 1.0}, uniform);
  add_distribution(ops, "RandomNormal", {"mean", 0.0}, {"scale", 1.0}, normal);
  ops.add("Bernoulli", since(15), seeded({setting("input", kFloats)}, {allowed("dtype", 0)}), bernoulli);
  ops.add("Multinomial", since(7), seeded({setting("input", kFloats)}, {{"dtype", 6}, {"sample_size", 1}}),
          multinomial);
}

}  // namespace intaglio
