// ONNX Runtime's attention for encoders and early decoders, and its rotary embedding.
#include "import/ops/attention_core.h"
#include "import/ops/microsoft.h"

namespace intaglio {
namespace {

/// What Attention and MultiHeadAttention have in common, once their inputs are taken apart. Most may be unset.
struct Operands {
  Value q, k, v;
  Value mask, bias;
  Value past_key, past_value;
  /// Set if the past is a buffer of a fixed size, to say how much of it is filled.
  Value filled;
  Value beams;
};

/// A mask has a flag for each key, or for each pair of query and key; or it lists where examples end, and then perhaps
/// where they start.
Value unpadded(Value mask, std::int64_t batch, const Places& places) {
  expect(mask.rank() >= 1 && mask.rank() <= 3, "a mask of shape {} is not supported", mask.shape());
  if (mask.rank() > 1) return with_axis(mask.rank() == 2 ? with_axis(mask, 1) : mask, 1) > 0;
  expect(contains(Ints{batch, 2 * batch, (3 * batch) + 2}, mask.size()),
         "a mask of shape {} does not fit a batch of {}", mask.shape(), batch);
  const auto bound = [&](std::int64_t first) { return places.per_example(slice_axis(mask, 0, first, batch)); };
  return mask.size() == 2 * batch ? (places.keys < bound(0)) & (places.keys >= bound(batch)) : places.keys < bound(0);
}

/// A beam search leaves each past token with the beam that made it. `beams` is [batch, beams, sequence].
Value along_beams(Value x, Value beams, Value filled) {
  const Shape& shape = beams.shape();
  expect(beams.rank() == 3 && shape[0] * shape[1] == x.shape()[0] && shape[2] == x.shape()[1],
         "a cache_indirection of shape {} does not fit {} sequences of {}", shape, x.shape()[0], x.shape()[1]);
  const Value places = iota(x.graph(), DType::Int64, shape, 2);
  const Value owners = select(places < filled, cast(beams, DType::Int64), iota(x.graph(), DType::Int64, shape, 1));
  const Value rows = checked_indices(owners, shape[1]) * static_cast<double>(shape[2]) + places;
  const Shape flat{shape[0], shape[1] * shape[2]};
  return reshape(gather(reshape(x, concatenated(flat, {x.shape()[2] * x.shape()[3]})), reshape(rows, flat)), x.shape());
}

/// Gives the result, the present keys, the present values and the scores.
Values multi_headed(const Call& call, const Operands& in) {
  expect(!in.past_key == !in.past_value, "past_key and past_value must be given together");
  const std::int64_t batch = in.q.shape()[0];
  Value past = call.graph().full({DType::Int64, {}}, 0);
  if (in.past_key) {
    const std::int64_t size = swap_heads(in.past_key).shape()[1];
    past = in.filled ? reshape(checked_lengths(in.filled, 1, size), {}) : full_like(past, static_cast<double>(size));
  }
  const bool is_buffer = in.past_key && in.filled;
  const auto present = [&](Value cache, Value x) {
    return is_buffer ? written(cache, swap_heads(x), broadcast(past, {batch}), 2) : appended(cache, swap_heads(x));
  };
  const auto whole = [&](Value cache) {
    return is_buffer && in.beams ? along_beams(swap_heads(cache), in.beams, past) : swap_heads(cache);
  };
  const Value present_key = present(in.past_key, in.k);
  const Value present_value = present(in.past_value, in.v);
  const Value k = whole(present_key);

  const Places places(in.q, k);
  const auto fitted = [&](Value term) { return is_buffer ? for_keys(term, k.shape()[1]) : term; };
  Weighting weighting;
  if (in.mask) weighting.add(fitted(select(unpadded(in.mask, batch, places), 0, call.real("mask_filter_value"))));
  if (in.bias) weighting.add(fitted(in.bias));
  const Value fresh = places.keys - places.per_example(past);
  if (is_buffer) weighting.restrict_to(fresh < static_cast<double>(in.k.shape()[1]));
  if (call.flag("unidirectional")) {
    // The last query sees all keys, even if there are more of them than queries.
    weighting.restrict_to((fresh <= places.queries) | equal(places.queries, static_cast<double>(in.q.shape()[1] - 1)));
  }
  const Attended out = attend(attention_scores(in.q, k, call.real("scale")), whole(present_value), weighting);
  Value scores = out.biased;
  if (is_buffer && call.wants(3)) scores = for_keys(scores, call.known(past).item<std::int64_t>() + in.k.shape()[1]);
  return {cast(merge_heads(out.y), in.q.dtype()), present_key, present_value, cast(scores, in.q.dtype())};
}

Values projecting_attention(const Call& call) {
  expect(!call.flag("do_rotary"), "do_rotary is not supported");
  expect(call[0].rank() == 3 && call[1].rank() == 2, "cannot project {} by {}", call[0].shape(), call[1].shape());
  const std::int64_t width = call[1].shape()[1];
  const Ints sizes = call.ints("qkv_hidden_sizes").empty() ? Ints(3, width / 3) : call.ints("qkv_hidden_sizes");
  expect(sizes.size() == 3 && std::ranges::all_of(sizes, is_modest) && sizes[0] + sizes[1] + sizes[2] == width,
         "cannot divide {} columns into queries, keys and values of sizes {}", width, sizes);
  const Value projected = cast(plus_bias(matmul(widen(call[0]), widen(call[1])), call[2]), call[0].dtype());
  const auto heads = [&](std::int64_t start, std::int64_t size) {
    return split_heads(slice_axis(projected, 2, start, size), call.integer("num_heads"));
  };
  Operands in{heads(0, sizes[0]), heads(sizes[0], sizes[1]), heads(width - sizes[2], sizes[2]), call[3], call[5]};
  if (const Value past = call[4]) {
    expect(past.rank() == 5 && past.shape()[0] == 2, "a past of shape {} does not hold keys and values", past.shape());
    in.past_key = without_axis(slice_axis(past, 0, 0, 1), 0);
    in.past_value = without_axis(slice_axis(past, 0, 1, 1), 0);
  }
  if (call.flag("past_present_share_buffer")) {
    expect(static_cast<bool>(call[6]), "past_present_share_buffer needs a past_sequence_length");
    in.filled = call[6];
  }
  const Values out = multi_headed(call, in);
  return {out[0], call.wants(1) ? concat({with_axis(out[1], 0), with_axis(out[2], 0)}, 0) : Value()};
}

/// The queries, keys and values, of which the last two or all three may be packed as [batch, sequence, heads, n, size].
Values unpacked_heads(const Call& call) {
  Values heads;
  for (const Value x : {call[0], call[1], call[2]}) {
    if (!x) break;
    if (x.rank() != 5) {
      heads.push_back(x.rank() == 4 && !heads.empty() ? swap_heads(x) : split_heads(x, call.integer("num_heads")));
      continue;
    }
    expect(x.shape()[3] == 3 - std::ssize(heads), "a packed input of shape {} has too few or too many parts",
           x.shape());
    for (std::int64_t part = 0; part < x.shape()[3]; ++part) {
      heads.push_back(without_axis(slice_axis(x, 3, part, 1), 3));
    }
  }
  expect(heads.size() == 3, "it needs a query, a key and a value");
  return heads;
}

Values multi_head_attention(const Call& call) {
  Values heads = unpacked_heads(call);
  if (const Value bias = call[3]) {
    std::int64_t start = 0;
    for (std::size_t i = 0; i < heads.size(); ++i) {
      const Shape shape = between(heads[i].shape(), 2, 4);
      const std::int64_t size = element_count(shape);
      expect(bias.rank() == 1 && (i == 2 ? start + size == bias.size() : start + size <= bias.size()),
             "a bias of shape {} does not fit the query, the key and the value", bias.shape());
      // Keys and values in the layout of a cache have their bias already.
      if (!call[i] || call[i].rank() != 4) heads[i] = heads[i] + reshape(slice_axis(bias, 0, start, size), shape);
      start += size;
    }
  }
  return multi_headed(call, {heads[0], heads[1], heads[2], call[4], call[5], call[6], call[7], call[8], call[9]});
}

Value microsoft_rotary_embedding(const Call& call) {
  const Value input = call[0];
  expect(input.rank() >= 3 && call[2].rank() == 2 && call[2].size() > 0, "cannot rotate {} by a table of shape {}",
         input.shape(), call[2].shape());
  const std::int64_t heads =
      call.flag("num_heads") ? call.integer("num_heads") : input.shape()[2] / (2 * call[2].shape()[1]);
  const Value x = input.rank() == 3 ? split_heads(input, heads) : swap_heads(input);
  const bool is_start = call[1].rank() < 2 && call[1].size() == 1;
  const Value positions = is_start ? call[1] + iota(call.graph(), DType::Int64, {1, x.shape()[1]}, 1) : call[1];
  const std::int64_t size = call.flag("rotary_embedding_dim") ? call.integer("rotary_embedding_dim") : x.shape()[3];
  const Value y = rotated(x, call[2], call[3], positions, size, call.flag("interleaved"));
  return input.rank() == 3 ? merge_heads(y) : swap_heads(y);
}

}  // namespace

void add_microsoft_attention(OperatorRegistry& ops) {
  std::vector<AttributeRule> attributes{
      required("num_heads", 0), {"mask_filter_value", -10000.0}, {"scale", 0.0}, {"unidirectional", 0}};
  const InputRule filled = optional_setting("past_sequence_length", kIndices);
  ops.add("MultiHeadAttention", microsoft(),
          {.inputs = {{"query", kFloats},
                      optional_input("key"),
                      optional_input("value"),
                      optional_input("bias"),
                      optional_setting("key_padding_mask", kIndices),
                      optional_input("attention_bias"),
                      optional_input("past_key"),
                      optional_input("past_value"),
                      filled,
                      optional_setting("cache_indirection", kIndices)},
           .attributes = attributes,
           .outputs = 4},
          multi_head_attention);
  attributes.insert(
      attributes.end(),
      {{"qkv_hidden_sizes", Ints()}, {"past_present_share_buffer", 0}, {"do_rotary", 0}, {"rotary_embedding_dim", 0}});
  ops.add("Attention", microsoft(),
          {.inputs = {{"input", kFloats},
                      {"weights", like(0)},
                      optional_input("bias"),
                      optional_setting("mask_index", kIndices),
                      optional_input("past"),
                      optional_input("attention_bias"),
                      filled},
           .attributes = attributes,
           .outputs = 2,
           .note = "As on ONNX Runtime's CPU, no `do_rotary` and no mask of rank 4"},
          projecting_attention);
  ops.add("RotaryEmbedding", microsoft(),
          {.inputs = {{"input", kFloats},
                      setting("position_ids"),
                      setting("cos_cache", like(0)),
                      setting("sin_cache", like(0))},
           .attributes = {{"interleaved", 0},
                          {"is_packed_batching", 0},
                          {"num_heads", 0},
                          {"rotary_embedding_dim", 0},
                          {"scale", 1.0}},
           .note = "As in ONNX Runtime, `scale` has no effect"},
          microsoft_rotary_embedding);
  add_group_query_attention(ops);
}

}  // namespace intaglio
