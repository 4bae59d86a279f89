// ONNX's attention, with its rotary embedding and its cache.
#include "import/ops/attention_core.h"

namespace intaglio {
namespace {

/// Rank 3 has the heads merged, and an attribute counts them. Rank 4 has them second.
Value heads_of(const Call& call, std::size_t input, std::string_view count) {
  if (call[input].rank() != 3) return swap_heads(call[input]);
  expect(call.has(count), "an input of shape {} needs the attribute {}", call[input].shape(), quote(count));
  return split_heads(call[input], call.integer(count));
}

Value in_form_of(Value input, Value heads) {
  return cast(input.rank() == 3 ? merge_heads(heads) : swap_heads(heads), input.dtype());
}

DType softmax_type(const Call& call) {
  const DType dtype = call.has("softmax_precision") ? call.dtype("softmax_precision") : widen(call[0]).dtype();
  expect(kFloats.has(dtype), "the softmax_precision is {}, but it must be a floating-point type", dtype);
  return dtype;
}

Value scores_of(const Call& call, Value q, Value k, Value v) {
  expect(k.shape()[2] == v.shape()[2], "keys have {} heads, but values have {}", k.shape()[2], v.shape()[2]);
  const Value scores = call.has("scale") ? attention_scores(q, k, 1) * call.real("scale") : attention_scores(q, k, 0);
  return softmax_type(call) == DType::Float64 ? cast(scores, DType::Float64) : scores;
}

/// A mask that is too short hides the remaining keys.
void apply_mask(Weighting& weighting, Value mask, std::int64_t keys, bool may_be_short) {
  const bool is_bool = mask.dtype() == DType::Bool;
  if (is_integer(mask.dtype())) mask = cast(mask, DType::Float32);
  if (mask.rank() > 0 && mask.shape().back() < keys && (may_be_short || mask.shape().back() != 1)) {
    mask = for_keys(mask, keys, is_bool ? 0 : -INFINITY);
  }
  is_bool ? weighting.restrict_to(mask) : weighting.add(mask);
}

/// How far from its own place a query may look, if there is a limit.
std::optional<double> reach(const Call& call, std::string_view name) {
  const std::int64_t size = call.has(name) ? call.integer(name) : -1;
  expect(size >= -1, "the {} is {}, but it must be at least -1", name, size);
  return size < 0 ? std::nullopt : std::optional(static_cast<double>(size));
}

Weighting weighting_of(const Call& call, Value q, Value k) {
  Weighting weighting{.softcap = call.real("softcap")};
  if (call[3]) apply_mask(weighting, call[3], k.shape()[1], call.opset() >= 24);
  const Places places(q, k);
  Value own = places.queries;
  if (call[4]) own = own + static_cast<double>(call[4].shape()[2]);
  if (call[6]) {
    expect(!call[4], "nonpad_kv_seqlen cannot be used with past_key");
    const Value lengths = places.per_example(checked_lengths(call[6], q.shape()[0], k.shape()[1]));
    weighting.restrict_to(places.keys < lengths);
    own = own + lengths - static_cast<double>(q.shape()[1]);
  }
  if (call.flag("is_causal")) weighting.restrict_to(places.keys <= own);
  if (const auto left = reach(call, "left_window_size")) weighting.restrict_to(places.keys >= own - *left);
  if (const auto right = reach(call, "right_window_size")) weighting.restrict_to(places.keys <= own + *right);
  return weighting;
}

Values attention(const Call& call) {
  expect(!call[4] == !call[5], "past_key and past_value must be given together");
  const std::int64_t stage = call.integer("qk_matmul_output_mode");
  expect(stage >= 0 && stage <= 3, "the qk_matmul_output_mode is {}, but it must be from 0 to 3", stage);
  const Value q = heads_of(call, 0, "q_num_heads");
  const Value present_key = appended(call[4], swap_heads(heads_of(call, 1, "kv_num_heads")));
  const Value present_value = appended(call[5], swap_heads(heads_of(call, 2, "kv_num_heads")));
  const Value k = swap_heads(present_key);
  const Value v = swap_heads(present_value);
  const Value scores = scores_of(call, q, k, v);
  const auto [capped, biased, weights, y] = attend(scores, v, weighting_of(call, q, k));
  const Values stages{scores, capped, biased, weights};
  return {in_form_of(call[0], y), present_key, present_value, cast(stages[stage], q.dtype())};
}

Value flex_attention(const Call& call) {
  const auto modified = [&](std::string_view name, Value x) {
    if (!call.has(name)) return x;
    const Value argument = cast(x, softmax_type(call));
    const Values results = call.body(name, {argument});
    expect(results.size() == 1 && results[0].type() == argument.type(), "the {} must return one {}", name,
           argument.type());
    return cast(results[0], x.dtype());
  };
  const Value v = swap_heads(call[2]);
  const Value scores = modified("score_mod", scores_of(call, swap_heads(call[0]), swap_heads(call[1]), v));
  // As in `attend`, but here only the scores tell which keys are hidden.
  const Value is_blind = equal(reduce_max(detach(scores), {3}), -INFINITY);
  const Value weights = select(is_blind, 0, softmax(select(is_blind, 0, scores), 3));
  return in_form_of(call[0], weighted_values(modified("prob_mod", weights), v));
}

Value rotary_embedding(const Call& call) {
  const Value x = heads_of(call, 0, "num_heads");
  const std::int64_t size = call.flag("rotary_embedding_dim") ? call.integer("rotary_embedding_dim") : x.shape()[3];
  return in_form_of(call[0], rotated(x, call[1], call[2], call[3], size, call.flag("interleaved")));
}

Value updated_cache(const Call& call) {
  const std::int64_t axis = call.axis(call[0].rank());
  expect(axis != 0, "the axis cannot be the batch's");
  const Value starts = call[2] ? call[2] : call.graph().full({DType::Int64, {call[0].shape()[0]}}, 0);
  return written(call[0], call[1], starts, axis, call.choice("mode", {"linear", "circular"}) == "circular");
}

}  // namespace

void add_attention(OperatorRegistry& ops) {
  Definition definition{.inputs = {{"Q", kFloats},
                                   {"K", like(0)},
                                   {"V", kFloats},
                                   {"attn_mask", kNumbers | kBool, Arity::Optional},
                                   {"past_key", like(0), Arity::Optional},
                                   {"past_value", like(2), Arity::Optional}},
                        .attributes = {{"is_causal", 0},
                                       allowed("q_num_heads", 0),
                                       allowed("kv_num_heads", 0),
                                       {"qk_matmul_output_mode", 0},
                                       allowed("scale", 0.0),
                                       {"softcap", 0.0},
                                       allowed("softmax_precision", 0)},
                        .outputs = 4,
                        .note = "The softmax is never computed in less than float32"};
  ops.add("Attention", since(23), definition, attention);
  definition.inputs.push_back(optional_setting("nonpad_kv_seqlen"));
  ops.add("Attention", since(24), definition, attention);
  definition.attributes.insert(definition.attributes.end(), {{"left_window_size", -1}, {"right_window_size", -1}});
  ops.add("Attention", since(25), definition, attention);

  ops.add("FlexAttention", since(1, "ai.onnx.preview"),
          {.inputs = {{"Q", kFloats}, {"K", like(0)}, {"V", like(0)}},
           .attributes = {allowed("score_mod", Subgraph()), allowed("prob_mod", Subgraph()), allowed("scale", 0.0),
                          allowed("softmax_precision", 0)},
           .note = "A query whose scores are all -inf gives zeros"},
          flex_attention);
  ops.add("RotaryEmbedding", since(23),
          {.inputs = {{"X", kFloats},
                      setting("cos_cache", like(0)),
                      setting("sin_cache", like(0)),
                      optional_setting("position_ids")},
           .attributes = {{"interleaved", 0}, allowed("num_heads", 0), {"rotary_embedding_dim", 0}}},
          rotary_embedding);
  ops.add("TensorScatter", since(24),
          {.inputs = {{"past_cache", kAny}, {"update", like(0)}, optional_setting("write_indices")},
           .attributes = {{"axis", -2}, {"mode", "linear"}}},
          updated_cache);
}

}  // namespace intaglio
