// Composites as the operators that other runtimes fuse. Those take their channels first, so each stands between two
// transposes, which the layout patterns cancel against the ones that import added.
#include <algorithm>

#include "export/spelling.h"
#include "ir/fused.h"
#include "ir/op.h"

namespace intaglio {
namespace {

Value to_standard_layout(Value x) { return move_axis(x, x.rank() - 1, 1); }
Value to_own_layout(Value x) { return move_axis(x, 1, x.rank() - 1); }

Type in_standard_layout(const Type& type) {
  const Shape& shape = type.shape;
  return {type.dtype, concatenated({shape[0], shape.back()}, between(shape, 1, std::ssize(shape) - 1))};
}

Ints not_negative(Ints counts) {
  for (std::int64_t& count : counts) count = std::max<std::int64_t>(count, 0);
  return counts;
}

/// The negative ones of a window's pads, for all axes of a tensor in the standard layout.
Ints crops(Ints pads) {
  for (std::int64_t& count : pads) count = std::min<std::int64_t>(count, 0);
  return concatenated({0, 0}, pads);
}

Attributes sliding(const Window& window) {
  return {{"kernel_shape", window.size},
          {"strides", window.strides},
          {"dilations", window.dilations},
          {"pads", not_negative(concatenated(window.before, window.after))}};
}

Value convolved(Value x, Value filter, const Window& window, std::int64_t groups, const Shape& shape) {
  Attributes attributes = sliding(window);
  attributes.set("group", groups);
  const Value cropped = pad_or_crop(x, scalar_like(x, 0), crops(window.before), crops(window.after));
  return standard(x.graph(), "Conv", {cropped, filter}, {x.dtype(), shape}, std::move(attributes));
}

Replacement standard_conv(const Node& node, Opset& /*opset*/) {
  if (!has_layers(node.type().dtype)) return {};
  return to_own_layout(convolved(to_standard_layout(node[0]), node[1], Window::from(node.attributes),
                                 node.attributes.integer("groups"), in_standard_layout(node.type()).shape));
}

Replacement standard_conv_transpose(const Node& node, Opset& /*opset*/) {
  if (!has_layers(node.type().dtype)) return {};
  const Window window = Window::from(node.attributes);
  const Ints before = not_negative(window.before);
  const Ints after = not_negative(window.after);
  // What the operator cannot add by itself, on either side, is zeros.
  Type type = in_standard_layout(node.type());
  Ints output_padding;
  Ints zeros_before{0, 0};
  Ints zeros_after{0, 0};
  for (std::int64_t axis = 0; axis < window.rank(); ++axis) {
    const std::int64_t reach = ((node[0].shape()[axis + 1] - 1) * window.strides[axis]) + window.span(axis);
    const std::int64_t missing = type.shape[axis + 2] + window.before[axis] + after[axis] - reach;
    output_padding.push_back(std::min(missing, window.strides[axis] - 1));
    zeros_before.push_back(before[axis] - window.before[axis]);
    zeros_after.push_back(missing - output_padding.back());
    type.shape[axis + 2] -= zeros_before.back() + zeros_after.back();
    if (type.shape[axis + 2] <= 0) return {};
  }
  Attributes attributes = sliding(window);
  attributes.set("group", node.attributes.integer("groups"));
  attributes.set("output_padding", std::move(output_padding));
  const Value x = standard(*node.graph, "ConvTranspose", {to_standard_layout(node[0]), node[1]}, type, attributes);
  return to_own_layout(pad_or_crop(x, scalar_like(x, 0), zeros_before, zeros_after));
}

/// The result's gradient slides over the input as a filter, with the batch as the channels of both.
Replacement filter_gradient_as_conv(const Node& node, Opset& /*opset*/) {
  const Window given = Window::from(node.attributes);
  // With one tap it is a plain product.
  if (!has_layers(node.type().dtype) || element_count(given.size) == 1) return {};
  const std::int64_t groups = node.attributes.integer("groups");
  const std::int64_t batch = node[0].shape()[0];
  const std::int64_t channels = node.type().shape[1];
  const Shape image = between(node[0].shape(), 1, given.rank() + 1);
  Window window{between(node[1].shape(), 1, given.rank() + 1), given.dilations, given.strides, given.before};
  for (std::int64_t axis = 0; axis < window.rank(); ++axis) {
    window.after.push_back(given.span(axis) + window.span(axis) - 1 - image[axis] - given.before[axis]);
  }
  Value x = to_standard_layout(node[0]);
  if (groups > 1) x = transpose(reshape(x, {batch, groups, channels, element_count(image)}), {2, 1, 0, 3});
  x = groups > 1 ? reshape(x, concatenated({channels, groups * batch}, image)) : move_axis(x, 0, 1);
  const Value filter = move_axis(to_standard_layout(node[1]), 0, 1);
  return move_axis(convolved(x, filter, window, groups, concatenated({channels, filter.shape()[0]}, given.size)), 0, 1);
}

/// In the standard layout. Its second result is the position of each winner in the flattened input.
Value max_pooled(const Node& pool) {
  Window window = Window::from(pool.attributes);
  const Shape places = window.places(pool[0].shape());
  const bool crops_start = window.before != not_negative(window.before);
  window.after = not_negative(window.after);
  if (!is_float(pool.type().dtype) || window.rank() > 3 || crops_start || window.places(pool[0].shape()) != places) {
    return {};
  }
  for (std::int64_t axis = 0; axis < window.rank(); ++axis) {
    if (std::max(window.before[axis], window.after[axis]) >= window.size[axis]) return {};
  }
  return standard(*pool.graph, "MaxPool", {to_standard_layout(pool[0])}, in_standard_layout(pool.type()),
                  sliding(window), true);
}

Replacement standard_max_pool(const Node& node, Opset& /*opset*/) {
  const Value y = max_pooled(node);
  return y ? Values{to_own_layout(y), decompose(node)[1]} : Replacement();
}

/// Not MaxUnpool, which does not add where windows overlap.
Replacement scatter_to_winners(const Node& node, Opset& /*opset*/) {
  const Value y = node[1].is(op::MaxPool) ? max_pooled(node[1].node()) : Value();
  if (!y) return {};
  const Type type = in_standard_layout(node.type());
  const Value sums = scatter(node.graph->full({type.dtype, {1, element_count(type.shape), 1}}, 0),
                             reshape(y.node().result(1), {1, y.size()}),
                             reshape(to_standard_layout(node[0]), {1, y.size(), 1}), "add");
  return to_own_layout(reshape(sums, type.shape));
}

/// Whether a tensor in the shape of windows has a size of 1 for the taps, and for nothing else.
bool is_one_for_each_window(const Shape& small, Shape windows, std::int64_t rank) {
  std::fill_n(windows.begin() + rank + 1, rank, 1);
  return small == windows;
}

Shape without_taps(const Shape& windows, std::int64_t rank) {
  return concatenated(between(windows, 0, rank + 1), {windows.back()});
}

Replacement sums_as_average_pool(const Node& node, Opset& /*opset*/) {
  if (!node[0].is(op::Windows) || !has_layers(node.type().dtype)) return {};
  const Node& view = node[0].node();
  const Window window = Window::from(view.attributes);
  if (window.rank() > 3 || window.dilations != Ints(window.rank(), 1) ||
      !is_one_for_each_window(node.type().shape, view.type().shape, window.rank())) {
    return {};
  }
  const Type type = in_standard_layout({node.type().dtype, without_taps(node.type().shape, window.rank())});
  const Value means = standard(*node.graph, "AveragePool", {to_standard_layout(view[0])}, type,
                               {{"kernel_shape", window.size}, {"strides", window.strides}});
  return reshape(to_own_layout(means * static_cast<double>(element_count(window.size))), node.type().shape);
}

/// The gradient of such sums.
Replacement spread_over_windows(const Node& node, Opset& /*opset*/) {
  const Window window = Window::from(node.attributes);
  const Value pooled = node[0].is(op::Broadcast) ? node[0].node()[0] : node[0];
  if (!has_layers(pooled.dtype()) || !is_one_for_each_window(pooled.shape(), node[0].shape(), window.rank())) return {};
  const std::int64_t channels = pooled.shape().back();
  return conv_input_gradient(reshape(pooled, without_taps(pooled.shape(), window.rank())),
                             node.graph->full({pooled.dtype(), concatenated({channels, 1}, window.size)}, 1), window,
                             channels, node.type().shape);
}

/// The statistics are computed beside the operator, whose own are optional and differ from runtime to runtime.
Replacement standard_normalization(const Node& node, Opset& /*opset*/) {
  const Value x = node[0];
  const Ints& axes = node.attributes.ints("axes");
  if (!has_layers(x.dtype()) || axes.empty()) return {};
  Ints kept = range(x.rank());
  std::erase_if(kept, [&](std::int64_t axis) { return contains(axes, axis); });
  const auto is_constant_along = [&](const Ints& some) {
    return element_count(permuted(node[1].shape(), some)) == 1 && element_count(permuted(node[2].shape(), some)) == 1;
  };
  const Value average = mean(x, axes);
  const Value variance = mean(square(x - average), axes);
  Attributes attributes{{"epsilon", node.attributes.real("epsilon")}};

  if (kept.size() == 1 && kept[0] != 0 && is_constant_along(axes)) {
    Values operands{move_axis(x, kept[0], 1), node[1], node[2], average, variance};
    for (Value& operand : std::span(operands).subspan(1)) {
      operand = reshape(broadcast(operand, average.shape()), {average.size()});
    }
    return Values{move_axis(standard("BatchNormalization", operands, attributes), 1, kept[0]), average, variance};
  }
  const Ints order = concatenated(kept, axes);
  const Shape row = permuted(x.shape(), axes);
  const auto as_row = [&](Value operand) { return broadcast(reshape(operand, permuted(operand.shape(), axes)), row); };
  const bool takes_operands = is_constant_along(kept);
  Values operands{transpose(x, order), takes_operands ? as_row(node[1]) : node.graph->full({x.dtype(), row}, 1)};
  if (takes_operands && uniform_value(node[2]) != 0) operands.push_back(as_row(node[2]));
  attributes.set("axis", std::ssize(kept));
  const Value y = transpose(standard("LayerNormalization", operands, attributes), inverse(order));
  return Values{takes_operands ? y : y * node[1] + node[2], average, variance};
}

Replacement standard_rms_normalization(const Node& node, Opset& opset) {
  if (opset.version() < 23 || !has_layers(node[0].dtype())) return {};
  const Attributes attributes{{"epsilon", node.attributes.real("epsilon")}};
  return Values{standard("RMSNormalization", {node[0], reshape(node[1], {node[1].size()})}, attributes),
                decompose(node)[1]};
}

Replacement standard_gelu(const Node& node, Opset& opset) {
  if (opset.version() < 20 || !has_layers(node[0].dtype())) return {};
  return standard("Gelu", {node[0]}, {{"approximate", std::string(node.is(op::Gelu) ? "none" : "tanh")}});
}

}  // namespace

Replacement recognise_batch_normalization(const Site& at) {
  const Node& node = at.node;
  Value centred;
  Value factor;
  Value bias;
  if (!at.match({op::Add, {op::Mul, &centred, &factor}, &bias}) || !centred.is(op::Sub) || centred.rank() < 2) {
    return {};
  }
  const auto per_channel = [&](Value x) {
    if (!x.is(op::Broadcast) || x.node()[0].size() != x.shape()[1] || x.node()[0].shape()[1] != x.shape()[1]) {
      return Value();
    }
    const Value small = x.node()[0];
    return reshape(small.is(op::Reshape) ? small.node()[0] : small, {small.size()});
  };
  const Value average = per_channel(centred.node()[1]);
  factor = per_channel(factor);
  bias = per_channel(bias);
  if (!has_layers(node.type().dtype) || !average || !bias || !factor || !factor.is(op::Div)) return {};
  const Value root = factor.node()[1];
  if (!root.is(op::Sqrt) || !root.node()[0].is(op::Add)) return {};
  const Node& padded = root.node()[0].node();
  const std::optional<double> epsilon = uniform_value(padded[1]);
  if (!epsilon) return {};
  return standard("BatchNormalization", {centred.node()[0], factor.node()[0], bias, average, padded[0]},
                  {{"epsilon", *epsilon}});
}

void spell_layers(Spellings& spellings) {
  spellings.early.insert({{&op::MaxPoolGradient, scatter_to_winners},
                          {&op::ReduceSum, sums_as_average_pool},
                          {&op::OverlapAdd, spread_over_windows}});
  spellings.late.insert({
      {&op::Conv, standard_conv},
      {&op::ConvInputGradient, standard_conv_transpose},
      {&op::ConvFilterGradient, filter_gradient_as_conv},
      {&op::MaxPool, standard_max_pool},
      {&op::Normalize, standard_normalization},
      {&op::Softmax,
       [](const Node& node, Opset&) -> Replacement { return standard("Softmax", {node[0]}, node.attributes); }},
      {&op::LogSoftmax,
       [](const Node& node, Opset&) -> Replacement { return standard("LogSoftmax", {node[0]}, node.attributes); }},
      {&op::Gelu, standard_gelu},
      {&op::TanhGelu, standard_gelu},
      {&op::RmsNormalize, standard_rms_normalization},
  });
}

}  // namespace intaglio
