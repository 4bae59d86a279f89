// Composites that go over each row several times, while it is in the first-level cache.
// clang-format off
#include "cpu/kernels/highway.h"
#include <cmath>
#include "cpu/product_shape.h"
#include "ir/fused.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/rows.cpp"
#include <hwy/foreach_target.h>
#include "cpu/kernels/math-inl.h"
// clang-format on

#ifndef INTAGLIO_ROWS_ONCE
#define INTAGLIO_ROWS_ONCE
namespace intaglio::cpu {
namespace {

/// One row of each operand and each result. An operand that is all zeros is null.
struct Row {
  std::array<const float*, 5> in{};
  std::array<float*, 3> out{};
  std::int64_t size = 0;
  /// The epsilon, or whether NaN becomes 0.
  float setting = 0;
};

}  // namespace
}  // namespace intaglio::cpu
#endif

HWY_BEFORE_NAMESPACE();
namespace intaglio::cpu::HWY_NAMESPACE {
namespace {

/// Calls `work(i, lanes)` for each vector of a row. The compiler sees that all but the last are full.
template <class Work>
HWY_INLINE void for_vectors(std::int64_t size, const Work& work) {
  std::int64_t i = 0;
  for (; i + kLanes <= size; i += kLanes) work(i, kLanes);
  if (i < size) work(i, size - i);
}

HWY_INLINE Vector first(Vector x, std::int64_t lanes, float otherwise = 0) {
  return lanes == kLanes ? x : hn::IfThenElse(hn::FirstN(Floats(), lanes), x, splat(otherwise));
}
HWY_INLINE Vector total(Vector x) { return hn::SumOfLanes(Floats(), x); }
HWY_INLINE Vector stream(const float* from, std::int64_t lanes) {
  __builtin_prefetch(from + kAhead, 0, 2);
  return load_first(from, lanes);
}

HWY_FLATTEN void softmax(const Row& row) {
  const float* x = row.in[0];
  const float* mask = row.in[1];
  float* y = row.out[0];
  // The peak may miss a NaN, but the sum will not.
  Vector peak = splat(-math::kInfinity);
  for_vectors(row.size, [&](std::int64_t i, std::int64_t lanes) HWY_ATTR {
    const Vector score = mask ? hn::Add(stream(x + i, lanes), load_first(mask + i, lanes)) : stream(x + i, lanes);
    store_first(score, y + i, lanes);
    peak = hn::Max(peak, first(score, lanes, -math::kInfinity));
  });
  peak = hn::MaxOfLanes(Floats(), peak);
  Vector sum = splat(0);
  for_vectors(row.size, [&](std::int64_t i, std::int64_t lanes) HWY_ATTR {
    const Vector weight = math::exp(hn::Sub(load_first(y + i, lanes), peak));
    store_first(weight, y + i, lanes);
    sum = hn::Add(sum, first(weight, lanes));
  });
  const Vector factor = hn::Div(splat(1), total(sum));
  if (row.setting != 0 && std::isnan(hn::GetLane(factor))) {
    std::fill_n(y, row.size, 0);
    return;
  }
  for_vectors(row.size, [&](std::int64_t i, std::int64_t lanes)
                            HWY_ATTR { store_first(hn::Mul(load_first(y + i, lanes), factor), y + i, lanes); });
}

HWY_INLINE Vector without_nan(Vector x) { return hn::IfThenZeroElse(hn::IsNaN(x), x); }

HWY_FLATTEN void softmax_gradient(const Row& row) {
  const float* y = row.in[0];
  const float* g = row.in[1];
  float* dx = row.out[0];
  Vector sum = splat(0);
  for_vectors(row.size, [&](std::int64_t i, std::int64_t lanes) HWY_ATTR {
    sum = hn::MulAdd(without_nan(stream(y + i, lanes)), stream(g + i, lanes), sum);
  });
  sum = total(sum);
  for_vectors(row.size, [&](std::int64_t i, std::int64_t lanes) HWY_ATTR {
    store_first(hn::Mul(without_nan(load_first(y + i, lanes)), hn::Sub(load_first(g + i, lanes), sum)), dx + i, lanes);
  });
}

HWY_INLINE Vector inverse_deviation(Vector variance, float epsilon) {
  return hn::Div(splat(1), hn::Sqrt(hn::Add(variance, splat(epsilon))));
}

HWY_FLATTEN void normalize(const Row& row) {
  const float* x = row.in[0];
  const float* scale = row.in[1];
  const float* bias = row.in[2];
  float* y = row.out[0];
  const Vector count = splat(static_cast<float>(row.size));
  Vector sum = splat(0);
  for_vectors(row.size, [&](std::int64_t i, std::int64_t lanes) HWY_ATTR { sum = hn::Add(sum, stream(x + i, lanes)); });
  const Vector mean = hn::Div(total(sum), count);
  sum = splat(0);
  for_vectors(row.size, [&](std::int64_t i, std::int64_t lanes) HWY_ATTR {
    const Vector centred = first(hn::Sub(load_first(x + i, lanes), mean), lanes);
    sum = hn::MulAdd(centred, centred, sum);
  });
  const Vector variance = hn::Div(total(sum), count);
  const Vector inverse = inverse_deviation(variance, row.setting);
  for_vectors(row.size, [&](std::int64_t i, std::int64_t lanes) HWY_ATTR {
    const Vector unit = hn::Mul(hn::Sub(load_first(x + i, lanes), mean), inverse);
    __builtin_prefetch(y + i + kAhead, 1, 2);
    store_first(hn::MulAdd(unit, load_first(scale + i, lanes), bias ? load_first(bias + i, lanes) : splat(0)), y + i,
                lanes);
  });
  *row.out[1] = hn::GetLane(mean);
  *row.out[2] = hn::GetLane(variance);
}

HWY_FLATTEN void norm_gradient(const Row& row) {
  const float* g = row.in[0];
  const float* x = row.in[1];
  const float* scale = row.in[2];
  float* dx = row.out[0];
  const Vector mean = splat(*row.in[3]);
  const Vector inverse = inverse_deviation(splat(*row.in[4]), row.setting);
  const Vector count = splat(static_cast<float>(row.size));
  Vector shift = splat(0);
  Vector slope = splat(0);
  for_vectors(row.size, [&](std::int64_t i, std::int64_t lanes) HWY_ATTR {
    const Vector inner = hn::Mul(stream(g + i, lanes), load_first(scale + i, lanes));
    shift = hn::Add(shift, inner);
    slope = hn::MulAdd(inner, hn::Sub(stream(x + i, lanes), mean), slope);
  });
  shift = hn::Div(total(shift), count);
  slope = hn::Div(hn::Mul(hn::Mul(total(slope), inverse), inverse), count);
  for_vectors(row.size, [&](std::int64_t i, std::int64_t lanes) HWY_ATTR {
    const Vector inner = hn::MulSub(load_first(g + i, lanes), load_first(scale + i, lanes), shift);
    store_first(hn::Mul(hn::NegMulAdd(hn::Sub(load_first(x + i, lanes), mean), slope, inner), inverse), dx + i, lanes);
  });
}

}  // namespace
}  // namespace intaglio::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace intaglio::cpu {

Kernel compile_rows(const Step& step, const Machine& machine) {
  const Node& node = *step.node;
  const Shape& shape = node.type().shape;
  const auto run = node.is(op::SoftmaxGradient)   ? INTAGLIO_FOR_TARGET(machine.target, softmax_gradient)
                   : node.is(op::Normalize)       ? INTAGLIO_FOR_TARGET(machine.target, normalize)
                   : node.is(op::RowNormGradient) ? INTAGLIO_FOR_TARGET(machine.target, norm_gradient)
                                                  : INTAGLIO_FOR_TARGET(machine.target, softmax);
  /// Where the rows of an operand or a result start.
  struct Rows {
    Address first;
    AxisGroup starts;
  };
  const auto rows_of = [&](const Access& access) {
    Rows rows{Address(access)};
    for (std::size_t axis = 0; axis + 1 < shape.size(); ++axis) {
      rows.starts.add({shape[axis], {access.layout.shape[axis] == 1 ? 0 : access.layout.strides[axis]}});
    }
    return rows;
  };
  std::vector<Rows> in;
  std::vector<Rows> out;
  for (std::size_t i = 0; i < step.inputs.size(); ++i) {
    in.push_back(is_left_out(node, i) ? Rows() : rows_of(step.inputs[i]));
  }
  std::ranges::transform(step.outputs, std::back_inserter(out), rows_of);
  const Attributes& attributes = node.attributes;
  const Row blank{.size = shape.back(),
                  .setting = static_cast<float>(attributes.has("epsilon") ? attributes.real("epsilon")
                                                : attributes.has("zeroes_nan")
                                                    ? static_cast<double>(attributes.integer("zeroes_nan"))
                                                    : 0)};
  return {[run, in, out, blank](const Frame& frame) {
    constexpr std::int64_t kAtOnce = 64;
    for_stretches(frame.pool, out[0].starts.size(), std::min(kAtOnce, 1 + (kGrain / blank.size)),
                  [&](std::int64_t begin, std::int64_t end) {
                    std::array<std::array<std::int64_t, kAtOnce>, 8> starts;
                    for (std::size_t i = 0; i < in.size() + out.size(); ++i) {
                      (i < in.size() ? in[i] : out[i - in.size()])
                          .starts.offsets(kA, begin, std::span(starts[i]).first(end - begin));
                    }
                    for (std::int64_t r = 0; r < end - begin; ++r) {
                      Row row = blank;
                      for (std::size_t i = 0; i < in.size(); ++i) {
                        row.in[i] = in[i].first.buffer == kNone ? nullptr : frame.at<float>(in[i].first) + starts[i][r];
                      }
                      for (std::size_t i = 0; i < out.size(); ++i) {
                        row.out[i] = frame.at<float>(out[i].first) + starts[in.size() + i][r];
                      }
                      run(row);
                    }
                  });
  }};
}

}  // namespace intaglio::cpu
#endif
