#include "ir/updates.h"

#include "ir/op.h"

namespace intaglio {
namespace {

/// The row of numbers, which is the last operand.
auto numbers_in(const Values& operands) {
  return [row = operands.back()](std::int64_t which) { return reshape(slice_axis(row, 1, which, 1), {}); };
}

template <class Update>
Types infer_update(const Node& node) {
  constexpr std::size_t kTensors = 2 + Update::kMoments;
  expect_inputs(node, kTensors + 1);
  const Type row{node[0].dtype(), {1, Update::kNumbers}};
  for (std::size_t i = 0; i < node.inputs.size(); ++i) {
    expect(is_float(node[0].dtype()) && node[i].type() == (i < kTensors ? node[0].type() : row),
           "cannot update {} with {}", node[0].type(), node[i].type());
  }
  return Types(1 + Update::kMoments, node[0].type());
}

template <class Update>
Values decompose_update(const Node& node) {
  const Value is_skipped = equal(numbers_in(node.inputs)(Update::kTaken), 0);
  Values next = Update::formula(node.inputs);
  for (std::size_t i = 0; i < next.size(); ++i) next[i] = select(is_skipped, node[i == 0 ? 0 : i + 1], next[i]);
  return next;
}

}  // namespace

Values update::Sgd::formula(const Values& operands) {
  const auto number = numbers_in(operands);
  const Value g = number(kScale) * operands[1] + number(kDecay) * operands[0];
  const Value velocity = number(kMomentum) * operands[2] + number(kIntake) * g;
  const Value step = number(kVelocityShare) * velocity + number(kGradientShare) * g;
  return {operands[0] - number(kRate) * step, velocity};
}

Values update::Adam::formula(const Values& operands) {
  const auto number = numbers_in(operands);
  const Value g = number(kScale) * operands[1] + number(kDecay) * operands[0];
  const Value m = operands[2] + number(kMeanIntake) * (g - operands[2]);
  Values next{{}, m, number(kSquareKeep) * operands[3] + number(kSquareIntake) * square(g)};
  if (operands.size() > kMoments + 3) next.push_back(maximum(operands[4], next.back()));
  const Value step = m / (sqrt(next.back()) * number(kSquareCorrection) + number(kEpsilon));
  next[0] = number(kShrink) * operands[0] - number(kRate) * step;
  return next;
}

const Op op::SgdUpdate({
    .name = "sgd_update",
    .kind = Kind::Composite,
    .infer = infer_update<update::Sgd>,
    .decompose = decompose_update<update::Sgd>,
});

const Op op::AdamUpdate({
    .name = "adam_update",
    .kind = Kind::Composite,
    .infer = infer_update<update::Adam>,
    .decompose = decompose_update<update::Adam>,
});

}  // namespace intaglio
