#include "cuda/problems.h"

#include "cuda/ops.h"
#include "ir/fused.h"
#include "ir/op.h"

namespace intaglio::cuda {
namespace {

bool is_library_product(const Node& node) { return node.attributes.has(kForLibrary); }

std::size_t filter_of(const Node& convolution) { return convolution.is(op::ConvFilterGradient) ? 2 : 1; }

Layout transposed(const Layout& layout, const Ints& order) {
  return {permuted(layout.shape, order), permuted(layout.strides, order), layout.offset};
}

/// Rows or columns are dense and do not overlap.
bool is_matrix(const Layout& layout) {
  const auto runs_along = [&](std::size_t inner, std::size_t outer) {
    return (layout.shape[inner] == 1 || layout.strides[inner] == 1) &&
           (layout.shape[outer] == 1 ||
            (layout.strides[outer] >= layout.shape[inner] && layout.strides[outer] <= INT32_MAX));
  };
  return (runs_along(1, 2) || runs_along(2, 1)) && (layout.shape[0] == 1 || layout.strides[0] > 0);
}

/// Each head starts at a multiple of 16 bytes.
bool has_whole_heads(const Layout& layout) {
  for (std::size_t axis = 0; axis < 3; ++axis) {
    if (layout.shape[axis] > 1 && (layout.strides[axis] <= 0 || layout.strides[axis] % 8 != 0)) return false;
  }
  return layout.strides[3] == 1;
}

Problem::Array array_of(const Layout& layout) {
  Problem::Array array{std::ssize(layout.shape)};
  // An axis of size 1 may have any stride. Libraries check it all the same, and equal problems should look equal.
  for (std::int64_t axis = array.rank, span = 1; axis-- > 0;) {
    array.sizes[axis] = layout.shape[axis];
    array.strides[axis] = layout.shape[axis] == 1 ? span : layout.strides[axis];
    span = std::max(span, array.sizes[axis] * array.strides[axis]);
  }
  return array;
}

/// cuDNN has no convolution along one axis, so that gets a second, of size 1.
void add_window(Problem& problem, const Node& node, std::span<Layout> layouts) {
  const Window window = Window::from(node.attributes);
  Layout& filter = layouts[filter_of(node)];
  filter = transposed(filter, channels_last(window.rank() + 2));
  const std::size_t added = window.rank() == 1 ? 1 : 0;
  for (Layout& layout : layouts) {
    layout.shape.insert(layout.shape.begin() + 1, added, 1);
    layout.strides.insert(layout.strides.begin() + 1, added, 0);
  }
  problem.strides = problem.dilations = {1, 1, 1};
  std::ranges::copy(window.strides, problem.strides.begin() + added);
  std::ranges::copy(window.dilations, problem.dilations.begin() + added);
  std::ranges::copy(window.before, problem.pads.begin() + added);
}

Problem::Kind problem_kind(const Node& node) {
  using enum Problem::Kind;
  if (node.is(op::Conv)) return Convolution;
  if (node.is(op::ConvInputGradient)) return InputGradient;
  if (node.is(op::ConvFilterGradient)) return FilterGradient;
  if (node.is(op::CudaAttention)) return Attention;
  return node.is(op::CudaAttentionGradient) ? AttentionGradient : Product;
}

Problem::Element problem_element(DType dtype) {
  using enum Problem::Element;
  return dtype == DType::Float64   ? Float64
         : dtype == DType::Float32 ? Float32
         : dtype == DType::Float16 ? Float16
                                   : BFloat16;
}

}  // namespace

bool is_convolution(const Node& node) {
  return node.is(op::Conv) || node.is(op::ConvInputGradient) || node.is(op::ConvFilterGradient);
}

bool is_for_library(const Node& node) {
  return problem_kind(node) != Problem::Kind::Product || is_library_product(node);
}

bool suits_cudnn(const Node& convolution) {
  const Window window = Window::from(convolution.attributes);
  const DType dtype = convolution.type().dtype;
  const auto is_countable = [](Value x) { return x.size() > 0 && x.size() <= INT32_MAX; };
  return (dtype == DType::Float32 || dtype == DType::Float16 || dtype == DType::BFloat16) && window.rank() >= 1 &&
         window.rank() <= 3 && window.before == window.after && std::ranges::min(window.before) >= 0 &&
         std::ranges::all_of(convolution.inputs, is_countable) && is_countable(convolution.result());
}

Ints channels_last(std::int64_t rank) { return concatenated({0}, range(2, rank), {1}); }

Ints operands_for_library(const Node& node) {
  Ints operands = range(std::ssize(node.inputs));
  std::erase_if(operands, [&](std::int64_t input) { return is_left_out(node, input); });
  return operands;
}

Layout layout_for_library(const Node& node, std::size_t array, const Layout& given) {
  if (is_convolution(node) && array == filter_of(node)) {
    const Ints order = channels_last(std::ssize(given.shape));
    return transposed(given, order).is_dense()
               ? given
               : transposed(Layout::dense(permuted(given.shape, order)), inverse(order));
  }
  const bool will_do =
      given.is_dense() || (is_library_product(node) ? array < 2 && is_matrix(given)
                                                    : !is_convolution(node) && array < 3 && has_whole_heads(given));
  return will_do ? given : Layout::dense(given.shape);
}

Problem problem_of(const Node& node, Precision precision, std::span<const Layout> given) {
  std::vector<Layout> layouts;
  const auto add = [&](const Shape& shape) {
    const std::size_t array = layouts.size();
    layouts.push_back(layout_for_library(node, array, array < given.size() ? given[array] : Layout::dense(shape)));
  };
  for (const std::int64_t input : operands_for_library(node)) add(node[input].shape());
  for (const Type& type : node.types) add(type.shape);

  const DType dtype = node.type().dtype;
  Problem problem{
      .kind = problem_kind(node),
      .element = problem_element(dtype),
      .allows_tf32 = dtype == DType::Float32 && precision != Precision::Native && is_layer(node.origin.get()),
      .count = static_cast<std::int32_t>(layouts.size())};
  if (is_convolution(node)) add_window(problem, node, layouts);
  if (problem.kind >= Problem::Kind::Attention) {
    problem.is_causal = node.attributes.integer("causal") != 0;
    problem.scale = node.attributes.real("scale");
  }
  std::ranges::transform(layouts, problem.arrays.begin(), array_of);
  return problem;
}

}  // namespace intaglio::cuda
