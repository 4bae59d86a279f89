// The forward algorithm, over states that are a target's labels with a blank before, between and after them.
#include "ir/ctc.h"

#include "ir/indexing.h"
#include "ir/op.h"

namespace intaglio {
namespace {

/// Stands for the logarithm of 0. Differences of infinities would put NaN into the gradient.
constexpr double kImpossible = -1e30;

/// What each state's predecessor at `distance` holds.
Value from_earlier(Value states, std::int64_t distance, double fill) {
  return pad_or_crop(states, scalar_like(states, fill), {0, distance}, {0, -distance});
}

Value log_add_exp(Value a, Value b, Value c) {
  const Value peak = detach(maximum(maximum(a, b), c));
  return log(exp(a - peak) + exp(b - peak) + exp(c - peak)) + peak;
}

/// The label of each state. What lies past a target's length is padding, and may be anything.
Value state_labels(Value targets, Value lengths, std::int64_t classes, std::int64_t blank) {
  const Value wide = cast(targets, DType::Int64);
  const Value blank_label = scalar_like(wide, static_cast<double>(blank));
  const Value is_given = iota(wide.graph(), DType::Int64, wide.shape(), 1) < lengths;
  const Value labels = checked_range(select(is_given, wide, blank_label), classes - 1, "label");
  return pad(labels, blank_label, {0, 1}, {0, std::min<std::int64_t>(wide.shape()[1], 1)}, {0, 1});
}

}  // namespace

Value ctc_loss(Value log_probabilities, Value targets, Value input_lengths, Value target_lengths, std::int64_t blank,
               bool zero_infinity) {
  const Shape& shape = log_probabilities.shape();
  expect(shape.size() == 3 && targets.rank() == 2 && targets.shape()[0] == shape[1] &&
             input_lengths.shape() == Shape{shape[1]} && target_lengths.shape() == Shape{shape[1]},
         "log-probabilities {}, targets {} and lengths {} and {} do not go together", shape, targets.shape(),
         input_lengths.shape(), target_lengths.shape());
  expect(blank >= 0 && blank < shape[2], "the blank {} is not one of {} classes", blank, shape[2]);
  Graph& graph = targets.graph();
  const Value frames = reshape(checked_range(input_lengths, shape[0], "input length"), {shape[1], 1});
  const Value lengths = reshape(checked_range(target_lengths, targets.shape()[1], "target length"), {shape[1], 1});
  const Value labels = state_labels(targets, lengths, shape[2], blank);
  // The blank between two labels can be skipped if they differ.
  const Value may_skip = logical_not(equal(labels, from_earlier(labels, 2, static_cast<double>(blank))));

  const Value is_frame = iota(graph, DType::Int64, shape, 0) < frames;
  const Value emitted =
      take_along(widen(log_probabilities), broadcast(labels, concatenated({shape[0]}, labels.shape())), 2);
  const Value emissions = select(is_frame, maximum(emitted, kImpossible), 0);
  const Value state = iota(graph, DType::Int64, labels.shape(), 1);
  const Value start = select(equal(state, 0), 0, graph.full({emissions.dtype(), labels.shape()}, kImpossible));

  const Trip end = scan(graph, {{start}, {emissions, is_frame}}, {shape[0]}, [&](const Trip& trip) {
    const Value reached = trip.carried[0];
    const Value arriving = log_add_exp(reached, from_earlier(reached, 1, kImpossible),
                                       select(may_skip, from_earlier(reached, 2, kImpossible), kImpossible));
    return Trip{{select(trip.stacked[1], arriving + trip.stacked[0], reached)}};
  });
  const Value is_final = equal(state, lengths * 2) | equal(state, lengths * 2 - 1);
  const Value total = reshape(log_sum_exp(select(is_final, end.carried[0], kImpossible), {1}), {shape[1]});
  return select(total < kImpossible / 2, zero_infinity ? 0 : INFINITY, -total);
}

}  // namespace intaglio
