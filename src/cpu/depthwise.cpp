// Depthwise convolutions over one or two axes, in all three directions.
#include "cpu/kernels/depthwise.h"

#include "base/memory.h"
#include "cpu/convolution.h"
#include "cpu/epilogue.h"
#include "cpu/kernels/product.h"
#include "cpu/prepared.h"

namespace intaglio::cpu {
namespace {

constexpr std::int64_t kMostTaps = 256;
constexpr std::int64_t kMostPixelsInRun = 512;

/// Along one axis: evenly spaced results with the same taps. The taps are those of the first.
struct Run {
  std::int64_t first = 0, count = 0;
  std::vector<DepthwiseTap> taps;
};

/// The input's gradient reads the other way. With a stride, only every so many of its pixels have the same taps.
struct Axis {
  Axis(const ConvolutionShape& shape, std::int64_t axis, std::int64_t longest_run) {
    const Window& window = shape.window;
    if (axis < 0) {
      runs = {{0, 1, {{}}}};
      return;
    }
    const bool is_reversed = shape.is_input_gradient;
    const std::int64_t stride = window.strides[axis];
    const std::int64_t sources = (is_reversed ? shape.y : shape.x)[axis + 1];
    results = (is_reversed ? shape.x : shape.y)[axis + 1];
    (is_reversed ? result_step : source_step) = stride;
    const auto follows = [&](const Run& run, const std::vector<DepthwiseTap>& taps) {
      return run.count < longest_run &&
             std::ranges::equal(run.taps, taps, {}, &DepthwiseTap::weights, &DepthwiseTap::weights);
    };
    for (std::int64_t phase = 0; phase < std::min(result_step, results); ++phase) {
      for (std::int64_t place = phase; place < results; place += result_step) {
        std::vector<DepthwiseTap> taps;
        for (std::int64_t tap = 0; tap < window.size[axis]; ++tap) {
          const std::int64_t shift = (tap * window.dilations[axis]) - window.before[axis];
          const std::int64_t source = is_reversed ? (place - shift) / stride : (place * stride) + shift;
          if (source >= 0 && source < sources && (!is_reversed || (place - shift) % stride == 0)) {
            taps.push_back({source, tap});
          }
        }
        if (place == phase || !follows(runs.back(), taps)) runs.push_back({place, 0, std::move(taps)});
        ++runs.back().count;
      }
    }
    std::ranges::sort(runs, {}, &Run::first);
  }

  std::int64_t results = 1, source_step = 1, result_step = 1;
  std::vector<Run> runs;
};

class Depthwise {
 public:
  Depthwise(const Step& step, const ConvolutionShape& shape, const Machine& machine)
      : kernels_(depthwise_kernels(machine.target)),
        product_(product_kernels(machine.target)),
        source_(step.inputs[0]),
        second_(step.inputs[1]),
        result_(step.outputs[0]),
        epilogue_(step),
        is_filter_gradient_(shape.is_filter_gradient),
        rows_(shape, shape.window.rank() - 2, 1),
        columns_(shape, shape.window.rank() - 1, kMostPixelsInRun),
        images_(shape.x[0]),
        channels_(shape.groups),
        padded_(round_up(channels_, 16)),
        taps_(element_count(shape.window.size)),
        taps_in_row_(shape.window.size.back()) {
    const Shape& source = step.inputs[0].layout.shape;
    image_stride_ = element_count(source) / images_;
    row_stride_ = source.end()[-2] * channels_;
    const std::int64_t work = images_ * rows_.results * columns_.results * channels_;
    tasks_ = std::clamp<std::int64_t>(work / kGrain, 1, std::min(images_ * rows_.results, 4L * machine.threads));
    if (is_filter_gradient_) return;
    weights_ = PreparedOperand(
        second_, {-2, channels_, taps_}, taps_ * padded_, 0, machine,
        [&product = product_, filter = second_, taps = range(taps_),
         channels = Layout{{channels_}, {taps_}}.positions(), padded = padded_](const Frame& frame, float* weights) {
          product.pack(frame.at<float>(filter), taps, channels, weights, padded);
        });
  }

  Kernel kernel() const {
    return weights_.in({*this, is_filter_gradient_ ? tasks_ * taps_ * padded_ * sizeof(float) : 0});
  }

  void operator()(const Frame& frame) const {
    const float* weights = weights_.get(frame);
    const Epilogue epilogue = epilogue_.in(frame);
    auto* parts = reinterpret_cast<float*>(frame.scratch);
    const std::int64_t part_size = taps_ * padded_;
    frame.pool.for_each(tasks_, [&](std::int64_t task, int) {
      if (is_filter_gradient_) std::fill_n(parts + (task * part_size), part_size, 0);
      for_runs(frame, task, [&](const DepthwiseRun& run, std::int64_t at) {
        if (is_filter_gradient_) return kernels_.weigh(run, frame.at<float>(second_) + at, parts + (task * part_size));
        kernels_.convolve(run, weights, frame.at<float>(result_) + at, epilogue.from(0, at));
      });
    });
    if (!is_filter_gradient_) return;
    product_.add_parts(parts + part_size, tasks_ - 1, part_size, parts, part_size);
    product_.transpose(parts, padded_, taps_, channels_, frame.at<float>(result_), taps_);
  }

 private:
  template <class Visit>
  void for_runs(const Frame& frame, std::int64_t task, const Visit& visit) const {
    const std::int64_t rows = images_ * rows_.results;
    std::array<DepthwiseTap, kMostTaps> taps;
    for (std::int64_t row = rows * task / tasks_; row < rows * (task + 1) / tasks_; ++row) {
      const Run& down = rows_.runs[row % rows_.results];
      for (const Run& right : columns_.runs) {
        std::size_t count = 0;
        std::int64_t farthest = 0;
        for (const DepthwiseTap y : down.taps) {
          for (const DepthwiseTap x : right.taps) {
            taps[count] = {(y.source * row_stride_) + (x.source * channels_),
                           ((y.weights * taps_in_row_) + x.weights) * padded_};
            farthest = std::max(farthest, taps[count++].source);
          }
        }
        visit({frame.at<float>(source_) + (row / rows_.results * image_stride_),
               columns_.source_step * channels_,
               columns_.result_step * channels_,
               right.count,
               channels_,
               std::span(taps).first(count),
               {farthest + row_stride_, farthest + (2 * row_stride_)}},
              ((row * columns_.results) + right.first) * channels_);
      }
    }
  }

  const DepthwiseKernels& kernels_;
  const ProductKernels& product_;
  Address source_, second_, result_;
  StepEpilogue epilogue_;
  bool is_filter_gradient_;
  Axis rows_, columns_;
  std::int64_t images_, channels_, padded_, taps_, taps_in_row_;
  std::int64_t image_stride_ = 0, row_stride_ = 0, tasks_ = 1;
  PreparedOperand weights_;
};

}  // namespace

bool is_depthwise(const ConvolutionShape& shape) {
  constexpr std::int64_t kLeastChannels = 4;
  return shape.groups >= kLeastChannels && shape.x.back() == shape.groups && shape.y.back() == shape.groups &&
         (shape.window.rank() == 1 || shape.window.rank() == 2) && element_count(shape.window.size) <= kMostTaps &&
         element_count(shape.x) > 0;
}

Kernel compile_depthwise(const Step& step, const Machine& machine) {
  return Depthwise(step, ConvolutionShape(*step.node), machine).kernel();
}

}  // namespace intaglio::cpu
