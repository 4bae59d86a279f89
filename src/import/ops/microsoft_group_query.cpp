// ONNX Runtime's attention for decoders, in which each example has filled its own part of the cache.
#include "import/ops/attention_core.h"
#include "import/ops/microsoft.h"

namespace intaglio {
namespace {

enum Input : std::uint8_t {
  kQuery,
  kKey,
  kValue,
  kPastKey,
  kPastValue,
  kLastPlaces,
  kLongest,
  kCosines,
  kSines,
  kPositions,
  kBias,
  kSink,
  kKeyScale,
  kValueScale,
  kQueryNorm,
  kKeyNorm,
  kQueryLengths,
};

struct Heads {
  Value q, k, v;
};

Heads group_heads_of(const Call& call) {
  const std::int64_t heads = call.integer("num_heads");
  const std::int64_t groups = call.integer("kv_num_heads");
  expect(!call[kKey] == !call[kValue], "key and value must be given together");
  if (call[kKey]) {
    return {split_heads(call[kQuery], heads), split_heads(call[kKey], groups), split_heads(call[kValue], groups)};
  }
  expect(is_modest(heads) && groups > 0 && groups <= heads, "{} query heads cannot share {} heads of keys and values",
         heads, groups);
  const Value packed = split_heads(call[kQuery], heads + (2 * groups));
  return {slice_axis(packed, 2, 0, heads), slice_axis(packed, 2, heads, groups),
          slice_axis(packed, 2, heads + groups, groups)};
}

/// How long the examples are, as int64 [batch].
struct Lengths {
  Lengths(const Call& call, Value q) {
    expect(call[kLongest].size() == 1, "the total_sequence_length is {}, but it must be one number",
           call[kLongest].shape());
    const std::int64_t batch = q.shape()[0];
    const std::int64_t past_size = call[kPastKey] ? swap_heads(call[kPastKey]).shape()[1] : 0;
    longest = reshape(cast(call[kLongest], DType::Int64), {});
    // While a cache has room, this stays the same, and so one program serves all steps.
    capacity = call.known(maximum(longest, static_cast<double>(past_size))).item<std::int64_t>();
    expect(capacity <= past_size + q.shape()[1], "a total_sequence_length of {} is more than {} past and {} new tokens",
           capacity, past_size, q.shape()[1]);
    after = checked_lengths(cast(call[kLastPlaces], DType::Int64) + 1, batch, capacity);
    // A prompt may be padded at its end.
    const Value added = call[kQueryLengths] ? checked_lengths(call[kQueryLengths], batch, q.shape()[1])
                                            : minimum(after, static_cast<double>(q.shape()[1]));
    before = checked_lengths(after - added, batch, past_size);
  }

  Value before, after;
  /// A scalar that no length exceeds.
  Value longest;
  std::int64_t capacity;
};

Value positions_of(const Call& call, const Lengths& lengths, std::int64_t count) {
  const Value steps = iota(call.graph(), DType::Int64, {1, count}, 1);
  const Value given = call[kPositions];
  // The padding of a late chunk may reach beyond the tables.
  if (!given) return minimum(with_axis(lengths.before, 1) + steps, lengths.longest - 1);
  expect(given.rank() == 2, "the position_ids are {}, but they must be [batch, sequence]", given.shape());
  const Value own = slice_axis(given, 1, 0, count);
  if (call[kQueryLengths] || own.size() == 0) return own;
  // Of a first prompt's positions, only the very first is read.
  return select(equal(lengths.longest, static_cast<double>(count)), slice(own, {0, 0}, {1, 1}, {1, 1}) + steps, own);
}

/// Queries or keys, normalised and rotated if that is asked for.
Value prepared(const Call& call, const Lengths& lengths, Value x, Value norm, std::string_view own_epsilon) {
  if (x.size() == 0) return x;
  if (norm) {
    const double epsilon = call.real(call.has(own_epsilon) ? own_epsilon : "qk_norm_epsilon");
    x = cast(over_root_mean_square(x, norm, 3, epsilon).y, x.dtype());
  }
  if (!call.flag("do_rotary")) return x;
  expect(call[kCosines] && call[kSines] && call[kCosines].rank() == 2, "do_rotary needs a cos_cache and a sin_cache");
  return rotated(x, call[kCosines], call[kSines], positions_of(call, lengths, x.shape()[1]),
                 2 * call[kCosines].shape()[1], call.flag("rotary_interleaved"));
}

/// What an example has not filled becomes zero, so that not even a NaN there can reach the result.
Value present_of(Value past, Value latest, const Lengths& lengths) {
  Shape shape = swap_heads(latest).shape();
  shape[2] = lengths.capacity;
  Value cache = latest.graph().full({latest.dtype(), shape}, 0);
  if (past) {
    const Value roomy =
        pad_or_crop(past, scalar_like(past, 0), Ints(4), {0, 0, shape[2] - swap_heads(past).shape()[1], 0});
    // A layer without keys of its own reads another layer's cache, which is complete.
    const Value kept =
        reshape(latest.shape()[1] == 0 ? lengths.after : lengths.before, {lengths.after.size(), 1, 1, 1});
    cache = select(iota(past.graph(), DType::Int64, shape, 2) < kept, roomy, 0);
  }
  return written(cache, swap_heads(latest), lengths.before, 2);
}

Weighting group_weighting_of(const Call& call, const Lengths& lengths, const Places& places) {
  Weighting weighting{.softcap = call.real("softcap"), .sink = call[kSink]};
  if (!weighting.sink && call.integer("smooth_softmax") == 1) {
    weighting.sink = call.graph().full({DType::Float32, {call.integer("num_heads")}}, 0);
  }
  if (call[kBias]) weighting.add(for_keys(call[kBias], lengths.capacity));
  weighting.restrict_to(places.keys < places.per_example(lengths.after));
  const Value own = places.queries + places.per_example(lengths.before);
  if (call.flag("causal")) weighting.restrict_to(places.keys <= own);
  if (const std::int64_t window = call.integer("local_window_size"); window >= 0) {
    weighting.restrict_to(places.keys > own - static_cast<double>(window));
  }
  return weighting;
}

Values group_query_attention(const Call& call) {
  expect(!call.flag("sliding_window_cache"), "a sliding_window_cache is not supported");
  expect(call.string("k_quant_type") == "NONE" && call.string("v_quant_type") == "NONE",
         "a quantised cache is not supported");
  expect(!call[kPastKey] == !call[kPastValue], "past_key and past_value must be given together");
  const Heads heads = group_heads_of(call);
  const Lengths lengths(call, heads.q);
  const Value q = prepared(call, lengths, heads.q, call[kQueryNorm], "q_norm_epsilon");
  const Value present_key =
      present_of(call[kPastKey], prepared(call, lengths, heads.k, call[kKeyNorm], "k_norm_epsilon"), lengths);
  const Value present_value = present_of(call[kPastValue], heads.v, lengths);
  const Value k = swap_heads(present_key);
  const Attended out = attend(attention_scores(q, k, call.real("scale")), swap_heads(present_value),
                              group_weighting_of(call, lengths, Places(q, k)));
  Values results{cast(merge_heads(out.y), q.dtype()), present_key, present_value, {}};
  if (call.wants(3)) {
    const std::int64_t stage = call.integer("qk_output");
    expect(stage == 1 || stage == 2, "the qk_output is {}, but it must be 1 or 2 if the scores are an output", stage);
    const Value shown = stage == 2 ? out.weights : select(equal(out.biased, -INFINITY), 0, out.biased);
    results[3] = cast(for_keys(shown, call.known(lengths.longest).item<std::int64_t>()), q.dtype());
  }
  return results;
}

}  // namespace

void add_group_query_attention(OperatorRegistry& ops) {
  ops.add("GroupQueryAttention", microsoft(),
          {.inputs = {{"query", kFloats},
                      optional_input("key"),
                      optional_input("value"),
                      optional_input("past_key"),
                      optional_input("past_value"),
                      setting("seqlens_k", kIndices),
                      setting("total_sequence_length", kIndices),
                      optional_setting("cos_cache", like(0)),
                      optional_setting("sin_cache", like(0)),
                      optional_setting("position_ids"),
                      optional_input("attention_bias"),
                      optional_input("head_sink"),
                      optional_setting("k_scale", kFloats),
                      optional_setting("v_scale", kFloats),
                      optional_input("q_norm_weight"),
                      optional_input("k_norm_weight"),
                      optional_setting("query_seqlens", kIndices)},
           .attributes = {required("num_heads", 0),
                          required("kv_num_heads", 0),
                          {"causal", 1},
                          {"local_window_size", -1},
                          {"scale", 0.0},
                          {"softcap", 0.0},
                          {"smooth_softmax", -1},
                          {"do_rotary", 0},
                          {"rotary_interleaved", 0},
                          {"qk_output", 0},
                          {"qk_norm_epsilon", 1e-6F},
                          allowed("q_norm_epsilon", 0.0),
                          allowed("k_norm_epsilon", 0.0),
                          {"sliding_window_cache", 0},
                          {"k_quant_type", "NONE"},
                          {"v_quant_type", "NONE"},
                          {"kv_cache_bit_width", 0}},
           .outputs = 4,
           .note = "No quantised cache and no `sliding_window_cache`"},
          group_query_attention);
}

}  // namespace intaglio
