// The ways in which exporters turn logits into probabilities, undone.
#include "train/logits.h"

#include "base/layout.h"

namespace intaglio {
namespace {

/// The value that another is a copy of.
struct Source {
  explicit Source(Value copy) : value(copy) {
    for (; is(op::Copy) || is(op::Barrier); value = (*this)[0]) is_watched |= is(op::Barrier);
  }

  bool is(const Op& op) const { return value.is(op); }
  bool is_along(const Op& op, std::int64_t axis) const { return is(op) && attributes().integer("axis") == axis; }
  const Attributes& attributes() const { return value.node().attributes; }
  Value operator[](std::size_t input) const { return value.node()[input]; }

  Value value;
  /// Whether a gradient is asked of it. The loss must then go through it, by inverting the squashing.
  bool is_watched = false;
};

Source unspread(Value x) {
  Source source(x);
  while (source.is(op::Broadcast) || source.is(op::Reshape)) source = Source(source[0]);
  return source;
}

bool is_one(Value x) { return uniform_value(unspread(x).value) == 1; }

/// z, if `p` is sigmoid(z): spelled out, as a complement, or put together from columns. Otherwise it is unset.
Value logit_of(Value p, int depth = 0) {
  constexpr int kDeepest = 6;
  if (depth > kDeepest) return {};
  const Source source(p);
  Value z;
  if (source.is(op::Sigmoid)) {
    z = source[0];
  } else if (source.is(op::Div) && is_one(source[0])) {
    const Source total(source[1]);
    for (int i = 0; i < 2 && total.is(op::Add); ++i) {
      if (const Source power(total[i]); power.is(op::Exp) && is_one(total[1 - i])) z = -power[0];
    }
  } else if (source.is(op::Sub) && is_one(source[0])) {
    if (const Value opposite = logit_of(source[1], depth + 1)) z = -opposite;
  } else if (source.is(op::Slice) || source.is(op::Concat)) {
    Values parts;
    for (const Value part : source.value.node().inputs) {
      if (!parts.emplace_back(logit_of(part, depth + 1))) return {};
    }
    z = apply(*source.value.node().op, parts, source.attributes());
  }
  return z && source.is_watched ? log(p) - log1p(-p) : z;
}

/// With a slope of 1/2 at 0, which a formula in relu and abs would not have.
Value log_sigmoid(Value z) {
  const Value low = select(z < 0, z, 0);
  return low - log1p(exp(2 * low - z));
}

/// The x of `x / sum(x)` or `x / sum(abs(x))`, with or without a guard against a sum of 0.
Value before_normalizing(const Source& quotient, std::int64_t axis) {
  if (!quotient.is(op::Div)) return {};
  Source total = unspread(quotient[1]);
  Source dividend(quotient[0]);
  if (total.is(op::Select) && is_one(total[1])) total = Source(total[2]);
  if (total.is(op::Add) && dividend.is(op::Add) && unspread(dividend[1]).is(op::Cast)) {
    total = unspread(total[0]);
    dividend = Source(dividend[0]);
  }
  if (!total.is(op::ReduceSum) || total.attributes().ints("axes") != Ints{axis}) return {};
  const Source terms(total[0]);
  return (terms.is(op::Abs) ? Source(terms[0]) : terms).value.same(dividend.value) ? dividend.value : Value();
}

/// The trainer cuts off the rows that only fill up a batch.
bool is_first_rows(Value x) {
  const Value whole = x.is(op::Slice) ? x.node()[0] : Value();
  return whole && x.node().attributes.ints("starts") == Ints(x.rank(), 0) &&
         x.node().attributes.ints("steps") == Ints(x.rank(), 1) &&
         between(x.shape(), 1, x.rank()) == between(whole.shape(), 1, x.rank());
}

}  // namespace

Value logits_behind(Value scores, std::int64_t axis) {
  if (axis > 0 && is_first_rows(scores)) {
    return slice_axis(logits_behind(scores.node()[0], axis), 0, 0, scores.shape()[0]);
  }
  if (const Value z = logit_of(scores)) {
    // Two sigmoids are those of -z and z, which are the softmax of their halves.
    if (z.shape()[axis] > 2) return z;
    return (z.shape()[axis] == 1 ? concat({-z, z}, axis) : z) / 2;
  }
  const Source source(scores);
  if (source.is_along(op::LogSoftmax, axis)) return source.is_watched ? scores : source[0];
  const Value shares = before_normalizing(source, axis);
  const Source squashed = shares ? Source(shares) : source;
  const Value z = shares ? logit_of(shares) : Value();
  if (!z && !squashed.is_along(op::Softmax, axis)) return scores;
  if (source.is_watched || (shares && Source(source[0]).is_watched)) return log(scores);
  return z ? log_sigmoid(z) : squashed[0];
}

}  // namespace intaglio
