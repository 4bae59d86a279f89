#include "base/memory.h"
#include "cuda/lower.h"
#include "cuda/problems.h"
#include "ir/fused.h"
#include "ir/matmul.h"

namespace intaglio::cuda {
namespace {

Ints axes_named(const std::string& term, const Names& groups) {
  Ints axes;
  for (const char letter : joined(groups, "")) axes.push_back(static_cast<std::int64_t>(term.find(letter)));
  return axes;
}

/// The letters of a product, by their part in it.
struct Letters {
  std::string batch, rows, depth, columns;

  explicit Letters(const Equation& equation) {
    for (const char letter : equation.result) {
      (!contains(equation.b, letter) ? rows : contains(equation.a, letter) ? batch : columns) += letter;
    }
    std::ranges::copy_if(equation.a, std::back_inserter(depth),
                         [&](char letter) { return !contains(equation.result, letter); });
  }
};

std::int64_t size_along(Value x, const std::string& term, const std::string& letters) {
  return element_count(permuted(x.shape(), axes_named(term, {letters})));
}

/// Tensor cores are several times slower on rows that do not start at a multiple of 16 bytes, as with a vocabulary of
/// 50,257. A large product gains more than it takes to pad them with zeros.
Replacement with_whole_rows(const Node& node, const Equation& equation, double multiplications) {
  constexpr std::int64_t kMultiple = 8;
  constexpr double kWorthPadding = 1e9;
  if (!is_narrow_float(node.type().dtype) || multiplications < kWorthPadding) return {};
  const std::string terms = equation.a + equation.b;
  const Shape sizes = concatenated(node[0].shape(), node[1].shape());
  for (const std::string* term : {&equation.a, &equation.b, &equation.result}) {
    const std::int64_t size = term->empty() ? 0 : sizes[terms.find(term->back())];
    if (size % kMultiple == 0 || size < 8 * kMultiple) continue;
    const auto padded = [&](Value x, const std::string& own) {
      if (!contains(own, term->back())) return x;
      Ints after(own.size());
      after[own.find(term->back())] = round_up(size, kMultiple) - size;
      return pad(x, scalar_like(x, 0), Ints(own.size()), after);
    };
    const Value y = matmul(padded(node[0], equation.a), padded(node[1], equation.b), equation.to_text());
    const std::size_t axis = equation.result.find(term->back());
    return axis == std::string::npos ? y : slice_axis(y, static_cast<std::int64_t>(axis), 0, size);
  }
  return {};
}

bool is_bias_of(Value product, Value term) {
  if (!term.is(op::Broadcast)) return false;
  const Value row = term.node()[0];
  const std::int64_t columns = product.shape()[2];
  return product.shape()[0] == 1 && row.size() == columns && row.rank() > 0 && row.shape().back() == columns &&
         term.shape().back() == columns && !uniform_value(row);
}

/// Element-wise work is better left to fuse with the sum, and so is all that is decomposed into it.
bool is_stored_densely(Value x) {
  const auto [base, layout] = Viewed(x);
  const Node& maker = base.node();
  return layout.is_dense() && !maker.is(op::Full) && (maker.inputs.empty() || maker.attributes.has(kForLibrary));
}

Ints around_space(const Ints& counts) { return concatenated({0}, counts, {0}); }

}  // namespace

Value grouped(Value x, const std::string& term, const Names& groups) {
  Shape shape;
  for (const std::string& group : groups) shape.push_back(size_along(x, term, group));
  return reshape(transpose(x, axes_named(term, groups)), shape);
}

Value ungrouped(Value x, const Names& groups, const std::string& term, const Shape& shape) {
  const Ints order = axes_named(term, groups);
  return transpose(reshape(x, permuted(shape, order)), inverse(order));
}

Replacement as_matrices(const Site& at) {
  const Node& node = at.node;
  if (!node.is(op::MatMul) || node.attributes.has(kForLibrary)) return {};
  const DType dtype = node.type().dtype;
  if (!contains(std::array{DType::Float64, DType::Float32, DType::Float16, DType::BFloat16}, dtype)) return {};
  Equation equation = Equation::parse(node.attributes.string("equation"));
  const Equation as_given = equation;
  Value a = node[0];
  Value b = node[1];
  if (!equation.result.empty() && !contains(equation.b, equation.result.back())) {
    std::swap(a, b);  // so that the result's last axis is its columns
    std::swap(equation.a, equation.b);
  }
  const auto [batch, rows, depth, columns] = Letters(equation);
  const Ints sizes{size_along(a, equation.a, batch), size_along(a, equation.a, rows), size_along(a, equation.a, depth),
                   size_along(b, equation.b, columns)};
  // Many products with a vector, as in a depthwise convolution, are best read where they lie.
  const bool is_thin = sizes[2] == 1 || (sizes[0] > 1 && std::min(sizes[1], sizes[3]) == 1);
  if (is_thin || std::ranges::min(sizes) == 0 || std::ranges::max(sizes) > INT32_MAX) return {};
  if (Replacement padded =
          with_whole_rows(node, as_given, static_cast<double>(a.size()) * static_cast<double>(sizes[3]));
      !padded.values.empty()) {
    return padded;
  }
  const Value y =
      apply(op::MatMul, {grouped(a, equation.a, {batch, rows, depth}), grouped(b, equation.b, {batch, depth, columns})},
            {{"equation", std::string(kLibraryEquation)}, {kForLibrary, 1}});
  return ungrouped(y, {batch, rows, columns}, equation.result, node.type().shape);
}

// Relu is left to the next region: cuBLASLt does not promise that its own keeps a NaN.
Replacement add_terms_in_product(const Site& at) {
  for (std::size_t side = 0; side < 2 && at.node.is(op::Add); ++side) {
    Value y = at.node[side];
    while ((y.is(op::Reshape) || is_widening(y)) && at.uses(y) == 1) y = y.node()[0];
    if (!y.node().attributes.has(kForLibrary) || at.uses(y) != 1) continue;
    const Node& product = y.node();
    Values operands = product.inputs;
    operands.resize(4);
    const auto is_free = [&](std::size_t input) { return !operands[input] || is_left_out(product, input); };
    const Value term = at.node[1 - side];
    if (is_free(2) && is_bias_of(y, term)) {
      const Value row = term.node()[0];
      operands[2] = reshape(viewed_alike(row, cast(unviewed(row), y.dtype())), {row.size()});
    } else if (is_free(3) && term.dtype() == y.dtype() && is_stored_densely(term)) {
      operands[3] = reshape(term, y.shape());
    } else {
      continue;
    }
    y.graph().origin = product.origin;  // which decides on TF32
    return reshape(cast(with_terms(product, std::move(operands)), term.dtype()), term.shape());
  }
  return {};
}

Replacement pad_evenly(const Site& at) {
  const Node& node = at.node;
  if (!is_convolution(node)) return {};
  Window window = Window::from(node.attributes);
  Ints before = window.before;
  Ints after = window.after;
  for (std::int64_t axis = 0; axis < window.rank(); ++axis) {
    window.before[axis] = window.after[axis] = std::max<std::int64_t>(std::min(before[axis], after[axis]), 0);
    before[axis] -= window.before[axis];
    after[axis] -= window.after[axis];
  }
  if (before == Ints(window.rank()) && after == before) return {};
  Attributes attributes = node.attributes;
  attributes.set("before", window.before);
  attributes.set("after", window.after);
  const Value zero = scalar_like(node[0], 0);
  if (!node.is(op::ConvInputGradient)) {
    return apply(*node.op, {pad_or_crop(node[0], zero, around_space(before), around_space(after)), node[1]},
                 attributes);
  }
  Shape shape = node.type().shape;
  for (std::int64_t axis = 0; axis < window.rank(); ++axis) {
    shape[axis + 1] += before[axis] + after[axis];
    before[axis] = -before[axis];
    after[axis] = -after[axis];
  }
  attributes.set("shape", shape);
  return pad_or_crop(apply(*node.op, node.inputs, attributes), zero, around_space(before), around_space(after));
}

}  // namespace intaglio::cuda
