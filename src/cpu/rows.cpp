// Shares out the rows of a softmax, a normalisation or a cross-entropy among the threads.
#include "cpu/kernels/rows.h"

#include "cpu/product_shape.h"
#include "ir/fused.h"

namespace intaglio::cpu {
namespace {

/// Where the rows of an operand or a result start.
struct RowStarts {
  Address first;
  AxisGroup starts;
  bool holds_labels = false;
};

RowStarts row_starts(const Access& access, const Shape& whole) {
  RowStarts rows{Address(access), {}, access.dtype == DType::Int64};
  for (std::size_t axis = 0; axis + 1 < whole.size(); ++axis) {
    rows.starts.add({whole[axis], {access.layout.shape[axis] == 1 ? 0 : access.layout.strides[axis]}});
  }
  return rows;
}

RowFunction row_function(const Node& node, const RowKernels& kernels) {
  return node.is(op::SoftmaxGradient)        ? kernels.softmax_gradient
         : node.is(op::Normalize)            ? kernels.normalize
         : node.is(op::RmsNormalize)         ? kernels.rms_normalize
         : node.is(op::RowNormGradient)      ? kernels.norm_gradient
         : node.is(op::CrossEntropy)         ? kernels.cross_entropy
         : node.is(op::CrossEntropyGradient) ? kernels.cross_entropy_gradient
                                             : kernels.softmax;
}

class RowsKernel {
 public:
  RowsKernel(const Step& step, Target target) : run_(row_function(*step.node, row_kernels(target))) {
    const Node& node = *step.node;
    const Shape& shape = node[0].shape();
    for (std::size_t i = 0; i < step.inputs.size(); ++i) {
      in_.push_back(is_left_out(node, i) ? RowStarts() : row_starts(step.inputs[i], shape));
    }
    for (const Access& output : step.outputs) out_.push_back(row_starts(output, shape));
    const Attributes& attributes = node.attributes;
    blank_.size = shape.back();
    blank_.zeroes_nan = attributes.has("zeroes_nan") && attributes.integer("zeroes_nan") != 0;
    blank_.centres = attributes.has("centres") && attributes.integer("centres") != 0;
    blank_.epsilon = attributes.has("epsilon") ? static_cast<float>(attributes.real("epsilon")) : 0;
  }

  void operator()(const Frame& frame) const {
    for_stretches(frame.pool, out_[0].starts.size(), std::min(kAtOnce, 1 + (kGrain / blank_.size)),
                  [&](std::int64_t begin, std::int64_t end) { run_rows(frame, begin, end - begin); });
  }

 private:
  static constexpr std::int64_t kAtOnce = 64;

  void run_rows(const Frame& frame, std::int64_t begin, std::int64_t count) const {
    std::array<std::array<std::int64_t, kAtOnce>, 8> starts;
    for (std::size_t i = 0; i < in_.size() + out_.size(); ++i) {
      (i < in_.size() ? in_[i] : out_[i - in_.size()]).starts.offsets(kA, begin, std::span(starts[i]).first(count));
    }
    Row row = blank_;
    for (std::int64_t r = 0; r < count; ++r) {
      for (std::size_t i = 0; i < in_.size(); ++i) {
        if (in_[i].holds_labels) {
          row.label = frame.at<std::int64_t>(in_[i].first)[starts[i][r]];
        } else if (in_[i].first.buffer != kNone) {
          row.in[i] = frame.at<float>(in_[i].first) + starts[i][r];
        }
      }
      for (std::size_t i = 0; i < out_.size(); ++i) {
        row.out[i] = frame.at<float>(out_[i].first) + starts[in_.size() + i][r];
      }
      run_(row);
    }
  }

  RowFunction run_;
  std::vector<RowStarts> in_, out_;
  Row blank_;
};

}  // namespace

Kernel compile_rows(const Step& step, const Machine& machine) { return {RowsKernel(step, machine.target)}; }

}  // namespace intaglio::cpu
