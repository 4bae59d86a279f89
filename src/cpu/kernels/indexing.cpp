// Kernels that only move elements or test them, and so need no version for each target.
#include "ir/indexing.h"

#include <cstring>

#include "base/random.h"
#include "cpu/kernel.h"
#include "ir/op.h"

namespace intaglio::cpu {
namespace {

/// The table is [batches, rows, width], and there are `picks` indices for each batch.
struct Indexing {
  explicit Indexing(const Step& step)
      : table(step.inputs[0]),
        indices(step.inputs[1]),
        result(step.outputs[0]),
        batches(step.inputs[0].layout.shape[0]),
        rows(step.inputs[0].layout.shape[1]),
        width(step.inputs[0].layout.shape[2]),
        picks(step.inputs[1].layout.shape[1]),
        table_strides(step.inputs[0].layout.strides),
        index_strides(step.inputs[1].layout.strides) {}

  /// Indices have been checked. The clamp keeps a caller who changes them meanwhile from reaching other memory.
  std::int64_t row(const Frame& frame, std::int64_t batch, std::int64_t pick) const {
    const std::int64_t index = frame.at<std::int64_t>(indices)[(batch * index_strides[0]) + (pick * index_strides[1])];
    return std::clamp<std::int64_t>(index, 0, rows - 1);
  }

  Address table, indices, result;
  std::int64_t batches, rows, width, picks;
  Ints table_strides, index_strides;
};

template <class T>
void copy_row(const T* from, std::int64_t stride, T* to, std::int64_t width) {
  if (stride == 1) {
    std::copy_n(from, width, to);
  } else {
    for (std::int64_t i = 0; i < width; ++i) to[i] = from[i * stride];
  }
}

template <class T>
void gather_rows(const Indexing& in, const Frame& frame) {
  for_stretches(frame.pool, in.batches * in.picks, 1 + (kGrain / in.width), [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t i = begin, batch = begin / in.picks, pick = begin % in.picks; i < end; ++i) {
      const T* source =
          frame.at<T>(in.table) + (batch * in.table_strides[0]) + (in.row(frame, batch, pick) * in.table_strides[1]);
      copy_row(source, in.table_strides[2], frame.at<T>(in.result) + (i * in.width), in.width);
      if (++pick == in.picks) pick = 0, ++batch;
    }
  });
}

/// Integers wrap, and a NaN wins against any number.
template <class T>
void combine_row(const Op* combine, const T* from, std::int64_t stride, T* to, std::int64_t width) {
  using Number = std::conditional_t<std::is_class_v<T>, float, T>;
  using Wrapping = std::conditional_t<std::is_integral_v<T>, std::uint64_t, Number>;
  const auto fold = [&](const auto& function) {
    for (std::int64_t i = 0; i < width; ++i) {
      to[i] = static_cast<T>(function(static_cast<Number>(to[i]), static_cast<Number>(from[i * stride])));
    }
  };
  if (!combine) copy_row(from, stride, to, width);
  if (combine == &op::Add) fold([](Wrapping a, Wrapping b) { return a + b; });
  if (combine == &op::Mul) fold([](Wrapping a, Wrapping b) { return a * b; });
  if (combine == &op::Max) fold([](Number a, Number b) { return a > b || std::isnan(a) ? a : b; });
  if (combine == &op::Min) fold([](Number a, Number b) { return a < b || std::isnan(a) ? a : b; });
}

/// Each thread takes whole batches, and applies their updates in order, so the result never varies.
template <class T>
void scatter_rows(const Indexing& in, Address updates, const Ints& strides, const Op* combine, const Frame& frame) {
  for_stretches(frame.pool, in.batches, 1 + (kGrain / (1 + (in.picks * in.width))),
                [&](std::int64_t begin, std::int64_t end) {
                  for (std::int64_t batch = begin; batch < end; ++batch) {
                    for (std::int64_t pick = 0; pick < in.picks; ++pick) {
                      const T* from = frame.at<T>(updates) + (batch * strides[0]) + (pick * strides[1]);
                      T* to = frame.at<T>(in.result) + (((batch * in.rows) + in.row(frame, batch, pick)) * in.width);
                      combine_row(combine, from, strides[2], to, in.width);
                    }
                  }
                });
}

}  // namespace

Kernel compile_gather(const Step& step, const Machine& /*machine*/) {
  const auto run = visit_dtype(step.outputs[0].dtype, []<class T>(T) { return &gather_rows<T>; });
  return {[run, in = Indexing(step)](const Frame& frame) { run(in, frame); }};
}

Kernel compile_scatter(const Step& step, const Machine& machine) {
  const auto run = visit_dtype(step.outputs[0].dtype, []<class T>(T) { return &scatter_rows<T>; });
  const Kernel start = compile_region(copy_step(step.inputs[0], step.outputs[0]), machine);
  return {[run, start, in = Indexing(step), updates = Address(step.inputs[2]), strides = step.inputs[2].layout.strides,
           combine = scatter_combiner(*step.node)](const Frame& frame) {
            if (frame.at(in.table) != frame.at(in.result)) start.run(frame);
            run(in, updates, strides, combine, frame);
          },
          start.scratch_bytes};
}

Kernel compile_require(const Step& step, const Machine& /*machine*/) {
  return {[values = Address(step.inputs[0]), condition = Address(step.inputs[1]), result = Address(step.outputs[0]),
           type = step.node->type(), attributes = step.node->attributes,
           origin = step.node->origin](const Frame& frame) {
    const std::byte* flags = frame.at(condition);
    if (const void* failed = std::memchr(flags, 0, element_count(type.shape))) {
      fail_requirement(attributes, origin.get(), Tensor::borrow(type, frame.at(values)),
                       static_cast<const std::byte*>(failed) - flags);
    }
    std::memmove(frame.at(result), frame.at(values), type.bytes());
  }};
}

Kernel compile_random(const Step& step, const Machine& /*machine*/) {
  return {
      [seed = Address(step.inputs[0]), result = Address(step.outputs[0]), count = step.node->result().size(),
       stream = step.node->attributes.integer("stream"),
       first = step.node->attributes.has("first") ? step.node->attributes.integer("first") : 0](const Frame& frame) {
        const std::uint64_t key = random_bits(*frame.at<std::uint64_t>(seed), stream);
        auto* values = frame.at<float>(result);
        for_stretches(frame.pool, count, kGrain, [&](std::int64_t begin, std::int64_t end) {
          for (std::int64_t i = begin; i < end; ++i) values[i] = random_unit(key, first + i);
        });
      }};
}

}  // namespace intaglio::cpu
