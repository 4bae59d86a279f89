#include "ir/updates.h"

#include "ir/op.h"

namespace intaglio {
namespace {

template <class Update>
Types infer_update(const Node& node) {
  constexpr std::size_t kTensors = 2 + Update::kMoments;
  expect_inputs(node, kTensors + Update::kScalars);
  for (std::size_t i = 0; i < node.inputs.size(); ++i) {
    expect(is_float(node[0].dtype()) && node[i].type() == (i < kTensors ? node[0].type() : Type{node[0].dtype(), {}}),
           "cannot update {} with {}", node[0].type(), node[i].type());
  }
  return Types(1 + Update::kMoments, node[0].type());
}

}  // namespace

const Op op::SgdUpdate({
    .name = "sgd_update",
    .kind = Kind::Composite,
    .infer = infer_update<update::Sgd>,
    .decompose =
        [](const Node& node) {
          using enum update::Sgd::Scalar;
          const auto scalar = [&](std::size_t which) { return node[3 + which]; };
          const Value g = node[1] + scalar(kDecay) * node[0];
          const Value velocity = scalar(kMomentum) * node[2] + scalar(kIntake) * g;
          const Value step = scalar(kVelocityShare) * velocity + scalar(kGradientShare) * g;
          return Values{node[0] - scalar(kRate) * step, velocity};
        },
});

const Op op::AdamUpdate({
    .name = "adam_update",
    .kind = Kind::Composite,
    .infer = infer_update<update::Adam>,
    .decompose =
        [](const Node& node) {
          using enum update::Adam::Scalar;
          const auto scalar = [&](std::size_t which) { return node[4 + which]; };
          const Value m = node[2] + scalar(kMeanIntake) * (node[1] - node[2]);
          const Value v = scalar(kSquareKeep) * node[3] + scalar(kSquareIntake) * square(node[1]);
          const Value step = m / (sqrt(v) * scalar(kSquareCorrection) + scalar(kEpsilon));
          return Values{scalar(kShrink) * node[0] - scalar(kRate) * step, m, v};
        },
});

}  // namespace intaglio
