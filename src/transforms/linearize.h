// Derivatives that are made of gradients. Each of `wrt` must be a barrier.
#pragma once

#include "intaglio/extend/graph.h"

namespace intaglio {

/// The gradients of the sum of all `sum(seeds[i] * of[i])`, in one backward pass.
Values joint_gradient(const Values& of, const Values& seeds, const Values& wrt);

/// How fast `of` changes as each of `wrt` moves along its tangent.
Value directional_derivative(Value of, const Values& wrt, const Values& tangents);

/// The Hessian of `sum(of)`, times the tangents.
Values hessian_product(Value of, const Values& wrt, const Values& tangents);

// For each of `wrt`, its Jacobian, whose axes are those of `of` and then its own.
/// One batched pass for each of `wrt`, with an example for each of its elements.
Values forward_jacobians(Value of, const Values& wrt);
/// One batched pass, with an example for each element of `of`.
Values reverse_jacobians(Value of, const Values& wrt);

}  // namespace intaglio
