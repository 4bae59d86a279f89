// The fused activations, products and normalizations that ONNX Runtime's optimizers write.
#include "import/ops/microsoft.h"

#include "import/ops/standard.h"
#include "import/registry.h"

namespace intaglio {
namespace {

Value activated(const Call& call, Value x, const Attributes& parameters) {
  if (!call.has("activation")) return x;
  const std::string& name =
      call.choice("activation", {"Clip", "Elu", "HardSigmoid", "HardSwish", "LeakyRelu", "Relu", "Selu", "Sigmoid",
                                 "Softplus", "Softsign", "Tanh", "ThresholdedRelu"});
  Values operands{x};
  if (name == "Clip") operands = {x, scalar_like(x, parameters.real("alpha")), scalar_like(x, parameters.real("beta"))};
  return as_standard(call, name, operands, parameters)[0];
}

Value fused_gemm(const Call& call) {
  Attributes parameters;
  for (const std::string name : {"alpha", "beta", "gamma"}) {
    if (call.has("activation_" + name)) parameters.set(name, call.real("activation_" + name));
  }
  return activated(call, as_standard(call, "Gemm", call.operands(), call.attributes())[0], parameters);
}

Value fused_convolution(const Call& call) {
  Attributes parameters;
  const Reals& numbers = call.reals("activation_params");
  if (!numbers.empty()) parameters.set("alpha", numbers[0]);
  if (numbers.size() > 1) parameters.set("beta", numbers[1]);
  const Value y = as_standard(call, "Conv", {call[0], call[1], call[2]}, call.attributes())[0];
  return activated(call, call[3] ? y + broadcast(call[3], y.shape()) : y, parameters);
}

Value fused_product(const Call& call) {
  const auto arranged = [&](Value x, const std::string& name) {
    if (call.flag("transBatch" + name)) x = move_axis(x, 0, x.rank() - 2);
    return call.flag("trans" + name) && x.rank() > 1 ? move_axis(x, x.rank() - 1, x.rank() - 2) : x;
  };
  const Value y = matmul(arranged(widen(call[0]), "A"), arranged(widen(call[1]), "B"));
  return cast(y * call.real("alpha"), call[0].dtype());
}

/// Rows of the data share a row of the bias either with their neighbours or in turn.
Value biased_softmax(const Call& call) {
  const Value x = widen(call[0]);
  if (x.size() == 0) return call[0];
  const std::int64_t width = element_count(between(x.shape(), call.axis(x.rank()), x.rank()));
  const std::int64_t size = call[1].size();
  expect(size > 0 && size % width == 0 && x.size() % size == 0, "a bias of shape {} does not fit {}", call[1].shape(),
         x.shape());
  const bool is_inner = call.flag("is_inner_broadcast");
  const std::int64_t rows = size / width;
  const std::int64_t uses = x.size() / size;
  const Value sums = reshape(x, is_inner ? Shape{rows, uses, width} : Shape{uses, rows, width}) +
                     with_axis(reshape(widen(call[1]), {rows, width}), is_inner ? 1 : 0);
  return cast(reshape(softmax(sums, 2), x.shape()), call[0].dtype());
}

Values simplified_normalized(const Call& call) {
  const auto [y, inverse] = over_root_mean_square(call[0], call[1], call.axis(call[0].rank()), call.real("epsilon"));
  return {cast(y, call[1].dtype()), cast(inverse, call.dtype("stash_type"))};
}

/// Unlike the standard one, its result has the type of the scale.
Values early_layer_normalized(const Call& call) {
  Values results = as_standard(call, "LayerNormalization", {widen(call[0]), call[1], call[2]}, call.attributes());
  results[0] = cast(results[0], call[1].dtype());
  return results;
}

Normalized over_last_axis(const Call& call, Value x, Value scale, Value bias) {
  return normalize(x, scale, bias ? bias : scalar_like(x, 0), {axis_within(-1, x.rank())}, call.real("epsilon"));
}

Value with_skip(const Call& call, Value bias) {
  return plus_bias(widen(call[0]) + broadcast(widen(call[1]), call[0].shape()), bias);
}

Values skip_results(const Call& call, Value y, Value average, Value inverse, Value total) {
  const DType dtype = call[0].dtype();
  return {cast(y, dtype), cast(average, DType::Float32), cast(inverse, DType::Float32), cast(total, dtype)};
}

Values skip_normalized(const Call& call) {
  const Value total = with_skip(call, call[4]);
  const auto [y, average, variance] = over_last_axis(call, total, call[2], call[3]);
  return skip_results(call, y, average, 1 / sqrt(variance + call.real("epsilon")), total);
}

Values skip_simplified_normalized(const Call& call) {
  const Value total = with_skip(call, call[3]);
  const auto [y, inverse] = over_root_mean_square(total, call[2], axis_within(-1, total.rank()), call.real("epsilon"));
  return skip_results(call, y, full_like(inverse, 0), inverse, total);
}

Values embedded(const Call& call) {
  const Shape& tokens = call[0].shape();
  expect(tokens.size() == 2, "the input_ids are {}, but they must be [batch, sequence]", tokens);
  expect(!call[1] == !call[4], "segment_ids and segment_embedding must be given together");
  const auto looked_up = [&](Value table, Value ids) {
    expect(table.rank() == 2 && table.shape()[1] == call[5].size(), "a table of shape {} does not fit a gamma of {}",
           table.shape(), call[5].shape());
    return broadcast(widen(take(table, checked_indices(ids, table.shape()[0]), 0)),
                     concatenated(tokens, {table.shape()[1]}));
  };
  Value total =
      looked_up(call[2], call[0]) + looked_up(call[3], call[8] ? call[8] : iota(call.graph(), DType::Int64, tokens, 1));
  if (call[1]) total = total + looked_up(call[4], call[1]);
  const Value lengths = call[7] ? sum(cast(equal(broadcast(call[7], tokens), 1), DType::Int32), {1})
                                : call.graph().full({DType::Int32, {tokens[0], 1}}, 0);
  const DType dtype = call[2].dtype();
  return {cast(over_last_axis(call, total, call[5], call[6]).y, dtype), without_axis(lengths, 1), cast(total, dtype)};
}

void add_fused_activations(OperatorRegistry& ops) {
  const InputRule x{"X", kFloats};
  const auto biased_gelu = [](bool approximate) {
    return
        [=](const Call& call) { return cast(gelu(plus_bias(widen(call[0]), call[1]), approximate), call[0].dtype()); };
  };
  ops.add("Gelu", microsoft(), {.inputs = {x}}, biased_gelu(false));
  ops.add("BiasGelu", microsoft(), {.inputs = {x, {"bias", like(0)}}}, biased_gelu(false));
  ops.add("FastGelu", microsoft(), {.inputs = {x, optional_input("bias")}}, biased_gelu(true));
  ops.add("QuickGelu", microsoft(), {.inputs = {x}, .attributes = {{"alpha", 1.702F}}}, [](const Call& call) {
    return cast(widen(call[0]) * sigmoid(widen(call[0]) * call.real("alpha")), call[0].dtype());
  });
  ops.add("BiasAdd", microsoft(), {.inputs = {x, {"bias", like(0)}, {"skip", like(0)}}},
          [](const Call& call) { return plus_bias(call[0], call[1]) + broadcast(call[2], call[0].shape()); });
  ops.add("BiasSoftmax", microsoft(),
          {.inputs = {x, {"bias", like(0)}}, .attributes = {{"axis", 1}, required("is_inner_broadcast", 0)}},
          biased_softmax);
}

void add_fused_products(OperatorRegistry& ops) {
  ops.add("FusedMatMul", microsoft(),
          {.inputs = {{"A", kFloats}, {"B", like(0)}},
           .attributes = {{"alpha", 1.0}, {"transA", 0}, {"transB", 0}, {"transBatchA", 0}, {"transBatchB", 0}}},
          fused_product);
  ops.add("FusedGemm", microsoft(),
          {.inputs = {{"A", kFloats}, {"B", like(0)}, optional_input("C")},
           .attributes = {{"alpha", 1.0},
                          {"beta", 1.0},
                          {"transA", 0},
                          {"transB", 0},
                          allowed("activation", ""),
                          allowed("activation_alpha", 0.0),
                          allowed("activation_beta", 0.0),
                          allowed("activation_gamma", 0.0)}},
          fused_gemm);
  ops.add(
      "FusedConv", microsoft(),
      {{{"X", kFloats}, {"W", like(0)}, optional_input("B"), optional_input("Z")},
       window_attributes(
           {allowed("kernel_shape", Ints()), {"group", 1}, allowed("activation", ""), {"activation_params", Reals()}})},
      fused_convolution);
}

void add_fused_normalizations(OperatorRegistry& ops) {
  // ONNX Runtime keeps these two in the standard domain.
  const std::vector<AttributeRule> trailing{{"axis", -1}, {"epsilon", 1e-5F}, {"stash_type", 1}};
  ops.add("LayerNormalization", since(1),
          {{{"X", kFloats}, {"Scale", kFloats}, {"B", like(1), Arity::Optional}}, trailing, 3, like(1)},
          early_layer_normalized);
  for (const Since& version : {since(1), microsoft()}) {
    ops.add("SimplifiedLayerNormalization", version, {{{"X", kFloats}, {"scale", kFloats}}, trailing, 2, like(1)},
            simplified_normalized);
  }

  const AttributeRule epsilon{"epsilon", 1e-12F};
  std::vector<InputRule> inputs{{"input", kFloats}, {"skip", like(0)}, {"gamma", like(0)}, optional_input("bias")};
  ops.add("SkipSimplifiedLayerNormalization", microsoft(), {inputs, {epsilon}, 4}, skip_simplified_normalized);
  inputs.insert(inputs.begin() + 3, optional_input("beta"));
  ops.add("SkipLayerNormalization", microsoft(), {inputs, {epsilon}, 4}, skip_normalized);
  ops.add("EmbedLayerNormalization", microsoft(),
          {.inputs = {setting("input_ids", kIndices),
                      optional_setting("segment_ids", kIndices),
                      {"word_embedding", kFloats},
                      {"position_embedding", like(2)},
                      {"segment_embedding", like(2), Arity::Optional},
                      {"gamma", like(2)},
                      {"beta", like(2)},
                      optional_setting("mask", kIndices),
                      optional_setting("position_ids", kIndices)},
           .attributes = {epsilon, {"mask_index_type", 0}},
           .outputs = 3,
           .result = like(2)},
          embedded);
}

}  // namespace

Value plus_bias(Value x, Value bias) {
  if (!bias) return x;
  expect(x.rank() > 0 && bias.shape() == Shape{x.shape().back()}, "a bias of shape {} does not fit {}", bias.shape(),
         x.shape());
  return x + cast(bias, x.dtype());
}

RootMeanSquare over_root_mean_square(Value x, Value scale, std::int64_t axis, double epsilon) {
  const Value wide = widen(x);
  const Value inverse = 1 / sqrt(mean(square(wide), range(axis, x.rank())) + epsilon);
  return {wide * inverse * broadcast(cast(scale, wide.dtype()), x.shape()), inverse};
}

void add_microsoft(OperatorRegistry& ops) {
  add_fused_activations(ops);
  add_fused_products(ops);
  add_fused_normalizations(ops);
  add_microsoft_quantized(ops);
}

}  // namespace intaglio
