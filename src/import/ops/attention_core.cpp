#include "import/ops/attention_core.h"

namespace intaglio {
namespace {

/// Splits an axis of heads into [groups, heads of a group].
Value grouped(Value x, std::int64_t axis, std::int64_t groups) {
  const std::int64_t heads = x.shape()[axis];
  expect(groups > 0 && heads % groups == 0, "{} query heads cannot share {} heads of keys and values", heads, groups);
  return reshape(
      x, concatenated(between(x.shape(), 0, axis), {groups, heads / groups}, between(x.shape(), axis + 1, x.rank())));
}

Value with_rank_4(Value x) {
  expect(x.rank() <= 4, "a mask or bias of shape {} has more than 4 axes", x.shape());
  return reshape(x, concatenated(Shape(4 - x.rank(), 1), x.shape()));
}

Value softmax_beside(Value scores, Value sink) {
  if (!sink) return softmax(scores, 3);
  const Shape& shape = scores.shape();
  expect(sink.shape() == Shape{shape[1]}, "sinks of shape {} do not fit {} heads", sink.shape(), shape[1]);
  const Value column =
      broadcast(reshape(cast(sink, scores.dtype()), {shape[1], 1, 1}), {shape[0], shape[1], shape[2], 1});
  return slice_axis(softmax(concat({scores, column}, 3), 3), 3, 0, shape[3]);
}

}  // namespace

Value split_heads(Value x, std::int64_t heads) {
  expect(x.rank() == 3 && heads > 0 && x.shape()[2] % heads == 0, "cannot split {} into {} heads", x.shape(), heads);
  return reshape(x, {x.shape()[0], x.shape()[1], heads, x.shape()[2] / heads});
}

Value merge_heads(Value x) { return reshape(x, {x.shape()[0], x.shape()[1], x.shape()[2] * x.shape()[3]}); }

Value swap_heads(Value x) {
  expect(x.rank() == 4, "an input of shape {} is not [batch, heads, sequence, size]", x.shape());
  return move_axis(x, 1, 2);
}

Value appended(Value cache, Value latest) { return cache ? concat({cache, latest}, 2) : latest; }

Value written(Value cache, Value latest, Value starts, std::int64_t axis, bool wraps) {
  Shape shape = cache.shape();
  const bool has_room = latest.rank() == cache.rank() && axis < cache.rank() && latest.shape()[axis] <= shape[axis];
  if (has_room) shape[axis] = latest.shape()[axis];
  expect(has_room && latest.shape() == shape, "cannot write {} into a cache of shape {}", latest.shape(),
         cache.shape());
  expect(starts.size() == shape[0], "{} places to write at do not fit a batch of {}", starts.size(), shape[0]);
  if (latest.size() == 0) return cache;

  const std::int64_t capacity = cache.shape()[axis];
  const auto size = static_cast<double>(capacity);
  const Value first = reshape(starts, {shape[0], 1, 1});
  const Shape rows{shape[0], element_count(between(shape, 1, axis)), shape[axis]};
  const Value steps = iota(cache.graph(), DType::Int64, rows, 2);
  const Value places = wraps
                           ? rem(rem(first, size) + size + steps, size)
                           : require(first, (first >= 0) & (first <= static_cast<double>(capacity - shape[axis])),
                                     text("cannot write {} entries at {{}} in a cache of {}", shape[axis], capacity)) +
                                 steps;
  return reshape(scatter(reshape(cache, around(cache.shape(), axis)),
                         reshape(broadcast(places, rows), {rows[0] * rows[1], rows[2]}),
                         reshape(latest, around(shape, axis)), "replace"),
                 cache.shape());
}

Value checked_lengths(Value lengths, std::int64_t batch, std::int64_t most) {
  expect(lengths.size() == batch, "lengths of shape {} do not fit a batch of {}", lengths.shape(), batch);
  const Value wide = cast(reshape(lengths, {batch}), DType::Int64);
  return require(wide, (wide >= 0) & (wide <= static_cast<double>(most)),
                 text("a sequence has the length {{}}, but it must be from 0 to {}", most));
}

Value rotated(Value x, Value cosines, Value sines, Value positions, std::int64_t size, bool interleaved) {
  const std::int64_t whole = x.shape()[3];
  expect(size >= 0 && size <= whole && size % 2 == 0, "cannot rotate {} elements of a head of {}", size, whole);
  expect(
      cosines.rank() == (positions ? 2 : 3) && cosines.shape().back() == size / 2 && sines.shape() == cosines.shape(),
      "cosines of shape {} and sines of shape {} cannot rotate {} elements {} positions", cosines.shape(),
      sines.shape(), size, positions ? "by" : "without");
  const Value rows = positions ? checked_indices(positions, cosines.shape()[0]) : Value();
  const std::int64_t pair_axis = interleaved ? 4 : 3;
  const Shape tokens = between(x.shape(), 0, 2);
  const auto per_token = [&](Value table) {
    const Value picked = broadcast(widen(rows ? take(table, rows, 0) : table), concatenated(tokens, {size / 2}));
    return with_axis(with_axis(picked, 2), pair_axis);
  };
  const Value sine = per_token(sines);
  const Shape leading = between(x.shape(), 0, 3);
  const Value pairs = reshape(widen(slice_axis(x, 3, 0, size)),
                              concatenated(leading, interleaved ? Ints{size / 2, 2} : Ints{2, size / 2}));
  const Value turned = pairs * per_token(cosines) + flip(pairs, {pair_axis}) * concat({-sine, sine}, pair_axis);
  const Value y = cast(reshape(turned, concatenated(leading, {size})), x.dtype());
  return size == whole ? y : concat({y, slice_axis(x, 3, size, whole - size)}, 3);
}

Places::Places(Value q, Value k) {
  const Shape shape{1, 1, q.shape()[1], k.shape()[1]};
  // Floats are compared in vectors, and integers one by one.
  const DType dtype = shape[2] + shape[3] <= kExactInFloat ? DType::Float32 : DType::Float64;
  queries = iota(q.graph(), dtype, shape, 2);
  keys = iota(q.graph(), dtype, shape, 3);
}

Value Places::per_example(Value numbers) const {
  return reshape(cast(numbers, keys.dtype()), {numbers.size(), 1, 1, 1});
}

Value for_keys(Value x, std::int64_t keys, double fill) {
  x = with_rank_4(x);
  return pad_or_crop(x, scalar_like(x, fill), Ints(4), {0, 0, 0, keys - x.shape()[3]});
}

Value attention_scores(Value q, Value k, double scale) {
  const Shape& shape = q.shape();
  expect(k.shape()[0] == shape[0] && k.shape()[3] == shape[3],
         "{} examples of queries of size {} do not fit {} examples of keys of size {}", shape[0], shape[3],
         k.shape()[0], k.shape()[3]);
  if (scale == 0) scale = 1 / std::sqrt(std::max(static_cast<double>(shape[3]), 1.0));
  const Value products = matmul(grouped(widen(q), 2, k.shape()[2]), widen(k), "bqghd,bkgd->bghqk");
  return reshape(products, {shape[0], shape[2], shape[1], k.shape()[1]}) * scale;
}

Value weighted_values(Value weights, Value v) {
  const Shape& shape = weights.shape();
  expect(v.shape()[0] == shape[0] && v.shape()[1] == shape[3],
         "{} examples of {} keys do not fit {} examples of {} values", shape[0], shape[3], v.shape()[0], v.shape()[1]);
  const Value y = matmul(grouped(weights, 1, v.shape()[2]), cast(v, weights.dtype()), "bghqk,bkgd->bqghd");
  return reshape(y, {shape[0], shape[2], shape[1], v.shape()[3]});
}

void Weighting::add(Value term) {
  term = with_rank_4(term.dtype() == DType::Float64 ? term : cast(term, DType::Float32));
  if (bias && bias.dtype() != term.dtype()) {
    bias = cast(bias, DType::Float64);
    term = cast(term, DType::Float64);
  }
  bias = bias ? bias + term : term;
}

void Weighting::restrict_to(Value is_visible) {
  bias = select(with_rank_4(is_visible), bias ? Operand(bias) : Operand(0.0), -INFINITY);
}

Attended attend(Value scores, Value v, const Weighting& weighting) {
  const double cap = weighting.softcap;
  const Value capped = cap > 0 ? tanh(scores * (1 / cap)) * cap : scores;
  if (!weighting.bias) {
    const Value weights = softmax_beside(capped, weighting.sink);
    return {capped, capped, weights, weighted_values(weights, v)};
  }
  const Value bias = cast(weighting.bias, scores.dtype());
  const Value biased = capped + broadcast(bias, scores.shape());
  // A query that is blind to all keys is shown them all instead, so that no NaN arises in either direction.
  const Value is_blind = equal(reduce_max(detach(bias), {3}), -INFINITY);
  const Value weights = softmax_beside(capped + select(is_blind, 0, bias), weighting.sink);
  return {capped, biased, select(is_blind, 0, weights), select(swap_heads(is_blind), 0, weighted_values(weights, v))};
}

}  // namespace intaglio
