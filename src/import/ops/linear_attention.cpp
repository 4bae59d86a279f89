// The layers that language models have beside softmax attention: recurrences, short convolutions and experts.
#include "import/ops/attention_core.h"
#include "import/ops/indexing.h"

namespace intaglio {
namespace {

/// Each head `times` times in a row.
Value repeated_heads(Value x, std::int64_t times) {
  const Shape& shape = x.shape();
  return reshape(broadcast(with_axis(x, 3), {shape[0], shape[1], shape[2], times, shape[3]}),
                 {shape[0], shape[1], shape[2] * times, shape[3]});
}

/// The operands of linear attention, as [batch, sequence, the state's heads, ...].
struct Tokens {
  explicit Tokens(const Call& call)
      : q(split_heads(widen(call[0]), call.integer("q_num_heads"))),
        k(split_heads(widen(call[1]), call.integer("kv_num_heads"))) {
    const std::int64_t q_heads = q.shape()[2];
    const std::int64_t k_heads = k.shape()[2];
    const bool has_own_heads = call.has("v_num_heads") && call.flag("v_num_heads");
    const std::int64_t heads = has_own_heads ? call.integer("v_num_heads") : k_heads;
    v = split_heads(widen(call[2]), heads);
    expect(heads % k_heads == 0 && (has_own_heads ? q_heads == k_heads : q_heads % k_heads == 0),
           "{} query heads, {} key heads and {} value heads do not fit", q_heads, k_heads, heads);
    const Shape tokens = between(q.shape(), 0, 2);
    const std::int64_t size = q.shape()[3];
    expect(k.shape() == concatenated(tokens, {k_heads, size}) && between(v.shape(), 0, 2) == tokens,
           "the query {}, the key {} and the value {} do not fit", call[0].shape(), call[1].shape(), call[2].shape());
    k = repeated_heads(k, heads / k_heads);
    q = reshape(repeated_heads(q, heads / k_heads), concatenated(tokens, {heads, q_heads / k_heads, size}));

    const auto gate = [&](std::size_t input, std::string_view name, std::int64_t other_width) {
      const Shape& shape = call[input].shape();
      expect(shape == concatenated(tokens, {heads}) || shape == concatenated(tokens, {other_width}),
             "the {} is {}, but it must have {} or {} elements for each token", name, shape, heads, other_width);
      return split_heads(widen(call[input]), shape[2] == 1 ? 1 : heads);
    };
    if (call[4]) retention = with_axis(exp(gate(4, "decay", heads * size)), 4);
    if (call[5]) rate = gate(5, "beta", 1);
  }

  Value q, k, v, retention, rate;
};

Values linear_attention(const Call& call) {
  const std::string& rule = call.choice("update_rule", {"linear", "gated", "delta", "gated_delta"});
  const bool is_gated = rule.starts_with("gated");
  const bool is_delta = rule.ends_with("delta");
  expect(is_gated == static_cast<bool>(call[4]), "the rule {} takes {} decay", quote(rule), is_gated ? "a" : "no");
  expect(is_delta == static_cast<bool>(call[5]), "the rule {} takes {} beta", quote(rule), is_delta ? "a" : "no");
  const auto [q, k, v, retention, rate] = Tokens(call);
  const Type memory{v.dtype(), {v.shape()[0], v.shape()[2], k.shape()[3], v.shape()[3]}};
  const Value past = call[3] ? call[3] : call.graph().full({call[0].dtype(), memory.shape}, 0);
  expect(past.shape() == memory.shape, "the past_state is {}, but it must be {}", past.shape(), memory.shape);

  Trip start{.carried = {cast(past, memory.dtype)}};
  for (const Value x : {q, k, v, retention, rate}) {
    if (x) start.stacked.push_back(move_axis(x, 1, 0));
  }
  const Trip end = scan(call.graph(), start, {.most = v.shape()[1]}, [&](const Trip& trip) {
    const Values& token = trip.stacked;
    const Value kept = is_gated ? trip.carried[0] * token[3] : trip.carried[0];
    const Value news = is_delta ? token.back() * (token[2] - matmul(token[1], kept, "bhk,bhkv->bhv")) : token[2];
    const Value state = kept + with_axis(token[1], 3) * with_axis(news, 2);
    Trip next{{state}, {matmul(token[0], state, "bhrk,bhkv->bhrv")}};
    if (call.wants(2)) next.stacked.push_back(cast(state, past.dtype()));
    return next;
  });
  const double scale = call.real("scale") != 0 ? call.real("scale") : 1 / std::sqrt(static_cast<double>(k.shape()[3]));
  const Value y = cast(move_axis(end.stacked[0], 0, 1) * scale, call[0].dtype());
  return {reshape(y, {y.shape()[0], y.shape()[1], element_count(between(y.shape(), 2, 5))}),
          cast(end.carried[0], past.dtype()), call.wants(2) ? move_axis(end.stacked[1], 0, 1) : Value()};
}

Values causal_convolution(const Call& call) {
  const Value x = call[0];
  const Value filter = call[1];
  expect(x.rank() == 3 && filter.rank() == 3 && filter.shape()[0] == x.shape()[1] && filter.shape()[1] == 1 &&
             filter.shape()[2] > 0,
         "cannot convolve each channel of {} with a filter of shape {}", x.shape(), filter.shape());
  const std::int64_t channels = x.shape()[1];
  expect(!call[2] || call[2].shape() == Shape{channels}, "the bias must have one element for each of {} channels",
         channels);
  const std::int64_t dilation = call.has("dilation") ? call.integer("dilation") : 1;
  expect(dilation > 0, "the dilation is {}, but it must be positive", dilation);
  const bool is_plain = call.choice("activation", {"none", "silu", "swish"}) == "none";

  const Shape history{x.shape()[0], channels, element_count({filter.shape()[2] - 1, dilation})};
  const Value past = call[3] ? call[3] : call.graph().full({x.dtype(), history}, 0);
  expect(past.shape() == history, "the past_state is {}, but it must be {}", past.shape(), history);
  const Value whole = concat({past, x}, 2);
  const Value present = slice_axis(whole, 2, x.shape()[2], history[2]);
  if (x.size() == 0) return {x, present};
  Value y =
      conv(channels_last(widen(whole)), widen(filter), {{filter.shape()[2]}, {1}, {dilation}, {0}, {0}}, channels);
  if (call[2]) y = y + widen(call[2]);
  return {channels_second(cast(is_plain ? y : y * sigmoid(y), x.dtype())), present};
}

/// For counts [1, n, 1], the sum of those before each.
Value totals_before(Value counts) {
  const auto shifted = [](Value x, std::int64_t by) {
    return pad_or_crop(x, scalar_like(x, 0), {0, by, 0}, {0, -by, 0});
  };
  Value totals = shifted(counts, 1);
  for (std::int64_t span = 1; span < counts.size(); span *= 2) totals = totals + shifted(totals, span);
  return totals;
}

/// Seats rows in blocks of `size`, so that the rows of a block have one group. Gives each row's seat, and each block's
/// group.
Values seating(Value chosen, std::int64_t groups, std::int64_t size) {
  const std::int64_t rows = chosen.size();
  const std::int64_t blocks = (rows + (std::min(groups, rows) * (size - 1))) / size;
  const auto table = [&](std::int64_t length, double value) {
    return chosen.graph().full({DType::Int64, {1, length, 1}}, value);
  };
  const auto per_block = static_cast<double>(size);
  const Value group = reshape(chosen, {1, rows});
  const Value counts = scatter(table(groups, 0), group, table(rows, 1), "add");
  const Value empty_seats = rem(per_block - rem(counts, per_block), per_block);
  const Value place = scatter(table(rows, 0), ranking(group, 1, rows, false),
                              iota(chosen.graph(), DType::Int64, {1, rows, 1}, 1), "replace");
  const Value seats = reshape(place + gather(totals_before(empty_seats), group), {1, rows});
  const Value owners = scatter(table(blocks, 0), seats / per_block, reshape(group, {1, rows, 1}), "replace");
  return {seats, reshape(owners, {blocks})};
}

/// With blocks the size of an average group, at most half of the work is padding, however the tokens are routed.
Value grouped_product(const Call& call) {
  const Value x = call[0];
  const Value weights = call[1];
  const bool is_transposed = call.flag("transB");
  expect(x.rank() == 2 && weights.rank() == 3 && weights.shape()[is_transposed ? 2 : 1] == x.shape()[1] &&
             call[2].rank() == 2 && call[2].shape()[0] == x.shape()[0],
         "the input {}, the weights {} and the group_indices {} do not fit", x.shape(), weights.shape(),
         call[2].shape());
  const std::int64_t groups = weights.shape()[0];
  const std::int64_t depth = x.shape()[1];
  const std::int64_t width = weights.shape()[is_transposed ? 1 : 2];
  expect(!call[3] || call[3].shape() == Shape{groups, width}, "the bias must be [{}, {}]", groups, width);
  const Shape shape = concatenated(call[2].shape(), {width});
  const std::int64_t rows = call[2].size();
  if (rows == 0) return call.graph().full({x.dtype(), shape}, 0);
  expect(groups > 0, "there are no groups to choose from");

  const Value indices = cast(call[2], DType::Int64);
  const Value chosen = require(indices, (indices >= 0) & (indices < static_cast<double>(groups)),
                               text("there is no group {{}} among {}", groups));
  const std::int64_t size = (rows + groups - 1) / groups;
  const Values plan = seating(chosen, groups, size);
  const std::int64_t blocks = plan[1].size();
  const Value tokens = reshape(broadcast(with_axis(widen(x), 1), {shape[0], shape[1], depth}), {1, rows, depth});
  const Value seated =
      scatter(call.graph().full({tokens.dtype(), {1, blocks * size, depth}}, 0), plan[0], tokens, "add");
  const Value products = matmul(reshape(seated, {blocks, size, depth}), widen(take(weights, plan[1], 0)),
                                is_transposed ? "bmk,bnk->bmn" : "bmk,bkn->bmn");
  const Value y = reshape(gather(reshape(products, {1, blocks * size, width}), plan[0]), shape);
  return cast(call[3] ? y + widen(take(call[3], chosen, 0)) : y, x.dtype());
}

}  // namespace

void add_linear_attention(OperatorRegistry& ops) {
  Definition recurrence{.inputs = {{"query", kFloats},
                                   {"key", like(0)},
                                   {"value", like(0)},
                                   {"past_state", kFloats, Arity::Optional},
                                   {"decay", like(0), Arity::Optional},
                                   {"beta", like(0), Arity::Optional}},
                        .attributes = {{"chunk_size", 64},
                                       required("q_num_heads", 0),
                                       required("kv_num_heads", 0),
                                       {"scale", 0.0},
                                       {"update_rule", "gated_delta"}},
                        .outputs = 2};
  ops.add("LinearAttention", since(27), recurrence, linear_attention);
  recurrence.attributes.push_back({"v_num_heads", 0});
  recurrence.outputs = 3;
  ops.add("LinearAttention", since(29), recurrence, linear_attention);

  const std::vector<InputRule> inputs{{"input", kFloats},
                                      {"weight", like(0)},
                                      {"bias", like(0), Arity::Optional},
                                      {"past_state", like(0), Arity::Optional}};
  ops.add("CausalConvWithState", since(27), {inputs, {{"activation", "none"}}, 2}, causal_convolution);
  ops.add("CausalConvWithState", since(29), {inputs, {{"activation", "none"}, {"dilation", 1}}, 2}, causal_convolution);

  ops.add("GroupedMatMul", since(29),
          {.inputs = {inputs[0], {"weights", like(0)}, setting("group_indices", kIndices), inputs[2]},
           .attributes = {{"transB", 0}}},
          grouped_product);
}

}  // namespace intaglio
