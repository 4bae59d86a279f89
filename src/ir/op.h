// All that is known of a primitive or a composite stands in its Op.
#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "base/element.h"
#include "base/layout.h"
#include "base/limits.h"
#include "base/text.h"
#include "intaglio/extend/control.h"

namespace intaglio {

/// What a derivative rule is given. It returns the gradient of the input `wrt`, or nothing if that is zero.
struct Backward {
  const Node& node;
  /// The gradient of each result; unset for a result that has none.
  const Values& gradients;
  std::size_t wrt;

  Value g = gradients.front();
  Value x = node[wrt];
  Value y = node.result();

  Value operator[](std::size_t input) const { return node[input]; }
  /// The second operand for the first, and the first for the second.
  Value other() const { return node[1 - wrt]; }
};

enum class Kind : std::uint8_t {
  Source,       ///< Has no inputs, and computes nothing.
  Elementwise,  ///< Its operands all have the result's shape.
  View,         ///< Picks elements by strides, and so moves none.
  Reduction,    ///< Combines along `axes`, which keep a size of 1.
  Kernel,       ///< Any other primitive.
  Composite,    ///< Defined by its decomposition.
};

struct OpFacts {
  std::string_view name;
  Kind kind = Kind::Kernel;
  /// Checks the operands and attributes, and gives the types of the results.
  Types (*infer)(const Node&) = nullptr;

  // What the op computes: one of these, by its kind.
  double (*real)(double, double) = nullptr;
  Wide (*integer)(Wide, Wide) = nullptr;
  std::optional<Layout> (*view)(const Node&, const Layout&) = nullptr;
  Tensor (*evaluate)(const Node&, const Tensors&) = nullptr;
  Tensors (*evaluate_several)(const Node&, const Tensors&) = nullptr;
  Values (*decompose)(const Node&) = nullptr;
  /// For a reduction, the element-wise op that it folds.
  const Op* combine = nullptr;

  /// A composite without a rule is differentiated through its decomposition.
  Value (*derivative)(const Backward&) = nullptr;

  /// Takes about one instruction, so that computing it again beats storing it.
  bool cheap = false;
  /// Stands for more than its value, so it is never folded into a constant.
  bool opaque = false;
};

/// Defining an Op enters it in `all_ops`.
struct Op : OpFacts {
  explicit Op(const OpFacts& facts) noexcept;
  Op(const Op&) = delete;
  Op& operator=(const Op&) = delete;
  ~Op() = default;
};

const std::vector<const Op*>& all_ops();

/// The type rule of a node that has its type as the attributes "dtype" and "shape".
Types declared_type(const Node& node);

/// The derivative of what is piecewise constant.
inline Value flat(const Backward& /*backward*/) { return {}; }

/// Builds the decomposition of a composite in its graph. Narrow floats are computed in float32.
Values decompose(const Node& composite);

/// The same op on operands widened to float32, with the results rounded back.
Values computed_wide(const Node& node);

/// Indices up to here are exact in float32, where comparing them is fastest.
inline constexpr std::int64_t kExactInFloat = 1 << 24;

/// The value that a reduction starts from.
Tensor identity_of(const Op& reduction, DType dtype);
/// Where each operand of a `pad`, a `concat` or an `overlap_add` lies in the dense result.
std::vector<Layout> placements(const Node& node);
/// The first operand's element `index`, as it is shown in the message of a failed `require`.
[[noreturn]] void fail_requirement(const Attributes& attributes, const Origin* origin, const Tensor& values,
                                   std::int64_t index);

/// For type rules: refuses the node unless `holds`.
template <class... Arguments>
void expect(bool holds, std::string_view pattern, const Arguments&... arguments) {
  if (!holds) fail(pattern, arguments...);
}
/// Whether a size or a count from a model is small enough for sums of a few such to be safe from overflow.
inline bool is_modest(std::int64_t count) { return count >= -limits::kElements && count <= limits::kElements; }
void expect_inputs(const Node& node, std::size_t count);
/// Refuses axes that are out of range, repeated or out of order.
void expect_axes(const Ints& axes, std::int64_t rank);
/// The type rule of ops whose operands and result all have one floating-point type.
template <std::size_t kInputs>
Types like_floats(const Node& node) {
  expect_inputs(node, kInputs);
  for (const Value input : node.inputs) {
    expect(is_float(input.dtype()) && input.type() == node[0].type(), "{} cannot take {} and {}", node.op->name,
           node[0].type(), input.type());
  }
  return {node[0].type()};
}

}  // namespace intaglio
