// Matrix products and convolutions.
#include "import/ops/families.h"
#include "ir/matmul.h"

namespace intaglio {
namespace {

Value scaled(Value x, double factor) {
  if (factor == 1) return x;
  return is_float(x.dtype()) ? x * factor : cast(cast(x, DType::Float64) * factor, x.dtype());
}

Value gemm(const Call& call) {
  const Value a = call[0];
  const Value b = call[1];
  expect(b.rank() == 2 && (call.opset() >= 29 ? a.rank() >= 1 : a.rank() == 2),
         "cannot multiply {} by {}: both must be matrices", a.shape(), b.shape());
  const std::string leading = letters(0, std::max<std::int64_t>(a.rank() - 2, 0));
  const std::string rows = a.rank() > 1 ? "m" : "";
  const Equation equation{leading + (call.flag("transA") ? "k" + rows : rows + "k"), call.flag("transB") ? "nk" : "kn",
                          leading + rows + "n"};
  const Value y = scaled(matmul(a, b, equation.to_text()), call.real("alpha"));
  return call[2] && call.real("beta") != 0 ? y + broadcast(scaled(call[2], call.real("beta")), y.shape()) : y;
}

Ints filter_size(const Call& call) {
  const Value filter = call[1];
  expect(filter.rank() > 2 && filter.rank() == call[0].rank(), "cannot convolve {} with a filter of shape {}",
         call[0].shape(), filter.shape());
  Ints size = between(filter.shape(), 2, filter.rank());
  expect(!call.has("kernel_shape") || call.ints("kernel_shape") == size,
         "the kernel_shape does not match a filter of shape {}", filter.shape());
  return size;
}

Value with_bias(Value y, Value bias) {
  if (!bias) return channels_second(y);
  expect(bias.shape() == Shape{y.shape().back()}, "a bias of shape {} does not fit {} channels", bias.shape(),
         y.shape().back());
  return channels_second(y + bias);
}

Value convolution(const Call& call) {
  const Ints size = filter_size(call);
  const Value x = channels_last(call[0]);
  return with_bias(conv(x, call[1], window_over(call, size, x.shape()), call.integer("group")), call[2]);
}

Value transposed_convolution(const Call& call) {
  Window window = declared_window(call, filter_size(call));
  const Value x = channels_last(call[0]);
  window.check(x.shape());
  const std::string& auto_pad = call.attributes().string("auto_pad");
  const Ints extra = call.has("output_padding") ? call.ints("output_padding") : Ints(window.rank());
  const Ints wanted = call.has("output_shape") ? call.ints("output_shape") : Ints();
  expect(std::ssize(extra) == window.rank() && (wanted.empty() || std::ssize(wanted) >= window.rank()) &&
             std::ranges::all_of(concatenated(extra, wanted), is_modest),
         "the output_padding {} or the output_shape {} does not fit {}", extra, wanted, call[0].shape());

  Shape shape{x.shape()[0]};
  for (std::int64_t axis = 0; axis < window.rank(); ++axis) {
    const std::int64_t whole = (window.strides[axis] * (x.shape()[axis + 1] - 1)) + window.span(axis) + extra[axis];
    if (!wanted.empty() || auto_pad.starts_with("SAME")) {
      const std::int64_t cut =
          whole - (wanted.empty() ? x.shape()[axis + 1] * window.strides[axis] : wanted.end()[axis - window.rank()]);
      window.before[axis] = std::max<std::int64_t>(auto_pad == "SAME_UPPER" ? cut / 2 : cut - (cut / 2), 0);
      window.after[axis] = cut - window.before[axis];
    }
    shape.push_back(whole - window.before[axis] - window.after[axis]);
    window.after[axis] -= extra[axis];
  }
  shape.push_back(element_count({call[1].shape()[1], call.integer("group")}));
  return with_bias(conv_input_gradient(x, call[1], window, call.integer("group"), shape), call[2]);
}

}  // namespace

void add_products(OperatorRegistry& ops) {
  ops.add("MatMul", since(1), {.inputs = {{"A", kNumbers}, {"B", like(0)}}},
          [](const Call& call) { return matmul(call[0], call[1]); });
  ops.add("Gemm", since(1),
          {.inputs = {{"A", kNumbers}, {"B", like(0)}, {"C", like(0), Arity::Optional}},
           .attributes = {{"alpha", 1.0}, {"beta", 1.0}, {"transA", 0}, {"transB", 0}, {"broadcast", 0}}},
          gemm);

  const std::vector<InputRule> inputs{{"X", kFloats}, {"W", like(0)}, {"B", like(0), Arity::Optional}};
  ops.add("Conv", since(1), {inputs, window_attributes({allowed("kernel_shape", Ints()), {"group", 1}})}, convolution);
  ops.add("ConvTranspose", since(1),
          {inputs, window_attributes({allowed("kernel_shape", Ints()),
                                      {"group", 1},
                                      allowed("output_padding", Ints()),
                                      allowed("output_shape", Ints())})},
          transposed_convolution);
}

}  // namespace intaglio
