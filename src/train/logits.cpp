// The ways in which exporters turn logits into probabilities, undone.
#include "train/logits.h"

#include "base/element.h"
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
  bool is_view() const { return is(op::Reshape) || is(op::Transpose) || is(op::Slice); }
  bool is_float_cast() const { return is(op::Cast) && is_float((*this)[0].dtype()); }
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
  constexpr int kDeepest = 12;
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
  } else if (source.is_float_cast()) {
    z = logit_of(source[0], depth + 1);
    z = z ? cast(z, p.dtype()) : z;
  } else if (source.is(op::Gather)) {
    z = logit_of(source[0], depth + 1);
    z = z ? gather(z, source[1]) : z;
  } else if (source.is_view() || source.is(op::Concat)) {
    Values parts;
    for (const Value part : source.value.node().inputs) {
      if (!parts.emplace_back(logit_of(part, depth + 1))) return {};
    }
    z = apply(*source.value.node().op, parts, source.attributes());
  }
  return z && source.is_watched ? log(p) - log1p(-p) : z;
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

/// The axis of the operand of a view, cast or gather that holds all that `axis` of the result does, or -1.
std::int64_t axis_before(const Source& source, std::int64_t axis) {
  if (source.is(op::Gather)) return axis == 1 ? -1 : axis;
  if (!source.is_view()) return source.is_float_cast() ? axis : -1;
  const Shape& before = source[0].shape();
  const Shape& after = source.value.shape();
  if (source.is(op::Transpose)) return source.attributes().ints("order")[axis];
  if (source.is(op::Slice)) return before[axis] == after[axis] ? axis : -1;
  const auto leading = [](const Shape& shape, std::int64_t end) { return element_count(between(shape, 0, end)); };
  for (std::int64_t i = 0; i < std::ssize(before); ++i) {
    if (before[i] == after[axis] && leading(before, i) == leading(after, axis)) return i;
  }
  return -1;
}

/// Exporters of two-class models squash -z and z, which are the softmax of their halves.
bool are_opposite_sigmoids(Value scores) {
  const Source source(scores);
  if (!source.is(op::Sigmoid) || Source(source[0]).is(op::Concat)) return true;
  const auto& origin = source.value.node().origin;
  return origin && origin->op_type != "Sigmoid";
}

Unsquashed behind(Value scores, std::int64_t axis, int depth) {
  constexpr int kDeepest = 12;
  if (depth > kDeepest) return {scores};
  const Source source(scores);
  const auto unless_watched = [&](Unsquashed found, bool is_watched) {
    if (is_watched) found.logits = found.were_probabilities ? log(scores) : scores;
    return found;
  };
  if (const std::int64_t before = axis_before(source, axis); before >= 0 && scores.shape()[axis] > 1) {
    Unsquashed found = behind(source[0], before, depth + 1);
    if (!found.logits.same(source[0])) {
      Values operands = source.value.node().inputs;
      operands[0] = found.logits;
      if (!source.is(op::Cast)) found.logits = apply(*source.value.node().op, operands, source.attributes());
      return unless_watched(found, source.is_watched);
    }
  }
  if (const Value z = logit_of(scores)) {
    if (z.shape()[axis] == 1) return {concat({-z, z}, axis) / 2, true};
    if (z.shape()[axis] == 2 && are_opposite_sigmoids(scores)) return {z / 2, true};
    return {.logits = z, .were_probabilities = true, .were_independent = true};
  }
  if (source.is(op::Log)) {
    const Unsquashed found = behind(source[0], axis, depth + 1);
    const bool is_log_softmax = found.were_probabilities && !found.were_independent && scores.shape()[axis] > 1;
    return is_log_softmax ? unless_watched({found.logits}, source.is_watched) : Unsquashed{scores};
  }
  if (source.is_along(op::LogSoftmax, axis)) return unless_watched({source[0]}, source.is_watched);
  const Value shares = before_normalizing(source, axis);
  const Source squashed = shares ? Source(shares) : source;
  const Value z = shares ? logit_of(shares) : Value();
  if (!z && !squashed.is_along(op::Softmax, axis)) return {scores};
  return unless_watched({z ? log_sigmoid(z) : squashed[0], true},
                        source.is_watched || (shares && Source(source[0]).is_watched));
}

}  // namespace

Unsquashed logits_behind(Value scores, std::int64_t axis) { return behind(scores, axis, 0); }

Value logit_behind(Value probabilities) { return logit_of(probabilities); }

/// With a slope of 1/2 at 0, which a formula in relu and abs would not have.
Value log_sigmoid(Value z) {
  const Value low = select(z < 0, z, 0);
  return low - log1p(exp(2 * low - z));
}

}  // namespace intaglio
