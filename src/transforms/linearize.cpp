#include "transforms/linearize.h"

#include "ir/op.h"
#include "transforms/batching.h"

namespace intaglio {
namespace {

/// All elements, in one vector of a type that holds each.
Value as_one_vector(Values parts) {
  const bool is_double = std::ranges::find(parts, DType::Float64, &Value::dtype) != parts.end();
  for (Value& part : parts) part = reshape(cast(part, is_double ? DType::Float64 : DType::Float32), {part.size()});
  return concat(std::move(parts), 0);
}

void expect_tangents(const Values& wrt, const Values& tangents) {
  for (std::size_t i = 0; i < wrt.size(); ++i) {
    expect(tangents[i].type() == wrt[i].type(), "{} cannot have a tangent of {}", wrt[i].type(), tangents[i].type());
  }
}

/// Example i is 1 at element i of `like`, and 0 elsewhere.
Value unit_vectors(Batching& batch, Value like) {
  const auto place = [&](std::int64_t axis) {
    return iota(like.graph(), DType::Float32, {like.size(), like.size()}, axis);
  };
  return batch.example(cast(equal(place(0), place(1)), like.dtype()), like.shape());
}

}  // namespace

Values joint_gradient(const Values& of, const Values& seeds, const Values& wrt) {
  if (of.size() == 1) return gradient(of[0], seeds[0], wrt);
  for (std::size_t i = 0; i < of.size(); ++i) {
    expect(seeds[i].type() == of[i].type(), "the gradient of {} cannot be weighted by {}", of[i].type(),
           seeds[i].type());
  }
  return gradient(as_one_vector(of), as_one_vector(seeds), wrt);
}

// A gradient is linear in its seed, so differentiating it by the seed transposes it. The seed's value plays no part,
// and the first backward pass is dead code.
Value directional_derivative(Value of, const Values& wrt, const Values& tangents) {
  expect_tangents(wrt, tangents);
  const Value seed = barrier(full_like(of, 0));
  return joint_gradient(gradient(of, seed, wrt), tangents, {seed})[0];
}

Values hessian_product(Value of, const Values& wrt, const Values& tangents) {
  expect_tangents(wrt, tangents);
  return joint_gradient(gradient(of, full_like(of, 1), wrt), tangents, wrt);
}

Values forward_jacobians(Value of, const Values& wrt) {
  Values jacobians;
  for (const Value x : wrt) {
    Batching columns(of.graph(), x.size());
    const Value turned = columns.stacked(directional_derivative(of, {x}, {unit_vectors(columns, x)}));
    jacobians.push_back(reshape(move_axis(cast(turned, x.dtype()), 0, of.rank()), concatenated(of.shape(), x.shape())));
  }
  return jacobians;
}

Values reverse_jacobians(Value of, const Values& wrt) {
  Batching rows(of.graph(), of.size());
  Values jacobians = gradient(of, unit_vectors(rows, of), wrt);
  for (Value& row : jacobians) row = reshape(rows.stacked(row), concatenated(of.shape(), row.shape()));
  return jacobians;
}

}  // namespace intaglio
