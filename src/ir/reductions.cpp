#include "ir/op.h"

namespace intaglio {
namespace {

Types reduced(const Node& node) {
  expect_inputs(node, 1);
  const Ints& axes = node.attributes.ints("axes");
  expect_axes(axes, node[0].rank());
  expect(node[0].dtype() != DType::Bool || !node.is(op::ReduceSum), "cannot sum bool");
  expect(node[0].dtype() != DType::String, "cannot reduce strings");
  Type type = node[0].type();
  for (const std::int64_t axis : axes) type.shape[axis] = 1;
  return {type};
}

/// The elements that tie for the extreme share its gradient equally.
Value extreme_derivative(const Backward& d) {
  const Value wins = equal(d.x, d.y) | is_nan(d.x);
  const Value ties = sum(widen(cast(wins, d.x.dtype())), d.node.attributes.ints("axes"));
  return select(wins, cast(widen(d.g) / ties, d.x.dtype()), 0);
}

Value reduce(const Op& op, Value x, Ints axes) {
  std::ranges::sort(axes);
  expect_axes(axes, x.rank());
  std::erase_if(axes, [&](std::int64_t axis) { return x.shape()[axis] == 1; });
  return axes.empty() ? x : apply(op, {x}, {{"axes", std::move(axes)}});
}

}  // namespace

const Op op::ReduceSum({.name = "reduce_sum",
                        .kind = Kind::Reduction,
                        .infer = reduced,
                        .combine = &op::Add,
                        .derivative = [](const Backward& d) { return broadcast(d.g, d.x.shape()); }});
const Op op::ReduceMax({.name = "reduce_max",
                        .kind = Kind::Reduction,
                        .infer = reduced,
                        .combine = &op::Max,
                        .derivative = extreme_derivative});
const Op op::ReduceMin({.name = "reduce_min",
                        .kind = Kind::Reduction,
                        .infer = reduced,
                        .combine = &op::Min,
                        .derivative = extreme_derivative});

Tensor identity_of(const Op& reduction, DType dtype) {
  if (&reduction == &op::ReduceSum) return Tensor::zeros({dtype, {}});
  return &reduction == &op::ReduceMax ? lowest(dtype) : highest(dtype);
}

Value sum(Value x, Ints axes) { return reduce(op::ReduceSum, x, std::move(axes)); }
Value reduce_max(Value x, Ints axes) { return reduce(op::ReduceMax, x, std::move(axes)); }
Value reduce_min(Value x, Ints axes) { return reduce(op::ReduceMin, x, std::move(axes)); }
Value sum_all(Value x) { return reshape(sum(x, range(x.rank())), {}); }

Value sum_to(Value x, const Shape& shape) {
  Ints axes = range(x.rank());
  std::erase_if(axes, [&](std::int64_t axis) { return shape[axis] != 1; });
  return sum(x, std::move(axes));
}

Value mean(Value x, const Ints& axes) {
  const Value total = sum(is_float(x.dtype()) || size_of(x.dtype()) == 8 ? widen(x) : cast(x, DType::Int64), axes);
  return cast(total / static_cast<double>(element_count(permuted(x.shape(), axes))), x.dtype());
}

Value product(Value x, const Ints& axes) {
  // A tree of multiplications, whose derivatives of every order are exact at zeros too.
  Value partial = widen(x);
  const Value one = scalar_like(partial, 1);
  for (const std::int64_t axis : axes) {
    for (std::int64_t size = partial.shape()[axis]; size != 1; size = partial.shape()[axis]) {
      const std::int64_t half = std::max<std::int64_t>((size + 1) / 2, 1);
      Ints after(x.rank());
      after[axis] = (2 * half) - size;
      const Value even = pad_or_crop(partial, one, Ints(x.rank()), after);
      partial = slice_axis(even, axis, 0, half) * slice_axis(even, axis, half, half);
    }
  }
  return cast(partial, x.dtype());
}

Value log_sum_exp(Value x, const Ints& axes) {
  const Value wide = widen(x);
  const Value peak = detach(reduce_max(wide, axes));
  const Value shift = select(abs(peak) < INFINITY, peak, 0);
  return cast(log(sum(exp(wide - shift), axes)) + shift, x.dtype());
}

Value index_of(Value x, Value extreme, std::int64_t axis, bool last) {
  const std::int64_t size = x.shape()[axis];
  const Value index = iota(x.graph(), size <= kExactInFloat ? DType::Float32 : DType::Int64, x.shape(), axis);
  const Value wins = equal(x, extreme) | is_nan(x);
  return cast(last ? reduce_max(select(wins, index, 0), {axis})
                   : reduce_min(select(wins, index, static_cast<double>(size - 1)), {axis}),
              DType::Int64);
}

}  // namespace intaglio
