#pragma once

#include "cpu/kernel.h"
#include "cpu/kernels/epilogue.h"
#include "ir/fused.h"

namespace intaglio::cpu {

/// The epilogue of a step, which does nothing unless its node is a `fused`.
class StepEpilogue {
 public:
  explicit StepEpilogue(const Step& step) {
    const Node& node = *step.node;
    if (!node.is(op::Fused)) return;
    if (!is_left_out(node, 2)) bias_ = Address(step.inputs[2]);
    if (!is_left_out(node, 3)) addend_ = Address(step.inputs[3]);
    bounds_.low = static_cast<float>(node.attributes.real("low"));
    bounds_.high = static_cast<float>(node.attributes.real("high"));
  }

  bool clamps() const { return bounds_.clamps(); }

  Epilogue in(const Frame& frame) const {
    const auto at = [&](Address address) { return address.buffer == kNone ? nullptr : frame.at<float>(address); };
    return {at(bias_), at(addend_), bounds_.low, bounds_.high};
  }

 private:
  Address bias_, addend_;
  Epilogue bounds_;
};

}  // namespace intaglio::cpu
