// Primitives that depend on run-time values for where they read or write, or for whether the call goes on.
#include "base/random.h"
#include "ir/op.h"

namespace intaglio {
namespace {

Type gathered_type(const Node& node) {
  const Value x = node[0];
  const Value indices = node[1];
  expect(x.rank() == 3 && indices.rank() == 2 && indices.dtype() == DType::Int64 && indices.shape()[0] == x.shape()[0],
         "cannot index {} by {}", x.type(), indices.type());
  return {x.dtype(), {x.shape()[0], indices.shape()[1], x.shape()[2]}};
}

/// For each element that a gather would return, its position in `x`.
Ints indexed_positions(const Tensor& x, const Tensor& indices) {
  const std::int64_t rows = x.shape()[1];
  const std::int64_t width = x.shape()[2];
  Ints positions;
  for (std::int64_t i = 0; i < indices.size(); ++i) {
    const std::int64_t row = indices.values<std::int64_t>()[i];
    expect(row >= 0 && row < rows, "the index {} was not checked against {}", row, rows);
    const std::int64_t start = ((i / indices.shape()[1] * rows) + row) * width;
    for (std::int64_t column = 0; column < width; ++column) positions.push_back(start + column);
  }
  return positions;
}

bool adds(const Node& scatter) { return scatter.attributes.string("combine") == "add"; }

Tensor evaluate_scatter(const Node& node, const Tensors& in) {
  Tensor result = in[0].clone();
  std::int64_t next = 0;
  for (const std::int64_t at : indexed_positions(in[0], in[1])) {
    if (is_float(result.dtype())) {
      set_real(result, at, real_at(in[2], next++) + (adds(node) ? real_at(result, at) : -0.0));
    } else {
      set_integer(result, at, integer_at(in[2], next++) + (adds(node) ? integer_at(result, at) : 0));
    }
  }
  return result;
}

Value scatter_derivative(const Backward& d) {
  if (adds(d.node)) return d.wrt == 0 ? d.g : gather(d.g, d[1]);
  if (d.wrt == 0) return scatter(d.g, d[1], full_like(d[2], 0), "replace");
  // Of several updates to one place, only the last counts.
  const Shape turns_shape{d[1].shape()[0], d[1].shape()[1], 1};
  const Value turns = broadcast(iota(d.g.graph(), DType::Int64, turns_shape, 1), turns_shape);
  const Value blank = d.g.graph().full({DType::Int64, {d.g.shape()[0], d.g.shape()[1], 1}}, 0);
  return select(equal(gather(scatter(blank, d[1], turns, "replace"), d[1]), turns), gather(d.g, d[1]), 0);
}

}  // namespace

const Op op::Gather({
    .name = "gather",
    .infer =
        [](const Node& node) {
          expect_inputs(node, 2);
          return Types{gathered_type(node)};
        },
    .evaluate =
        [](const Node& node, const Tensors& in) {
          Tensor result = Tensor::empty(node.type());
          const std::size_t size = size_of(result.dtype());
          std::byte* next = result.data();
          for (const std::int64_t at : indexed_positions(in[0], in[1])) {
            next = std::copy_n(in[0].data() + (at * size), size, next);
          }
          return result;
        },
    .derivative = [](const Backward& d) { return scatter(full_like(d.x, 0), d[1], d.g, "add"); },
});

const Op op::Scatter({
    .name = "scatter",
    .infer =
        [](const Node& node) {
          expect_inputs(node, 3);
          expect(adds(node) || node.attributes.string("combine") == "replace", "scatter can only add or replace");
          expect(gathered_type(node) == node[2].type(), "cannot scatter {} into {}", node[2].type(), node[0].type());
          return Types{node[0].type()};
        },
    .evaluate = evaluate_scatter,
    .derivative = scatter_derivative,
});

const Op op::Require({
    .name = "require",
    .infer =
        [](const Node& node) {
          expect_inputs(node, 2);
          expect(node[1].type() == Type{DType::Bool, node[0].shape()}, "{} is no condition on {}", node[1].type(),
                 node[0].type());
          return Types{node[0].type()};
        },
    .evaluate =
        [](const Node& node, const Tensors& in) {
          for (std::int64_t i = 0; i < in[1].size(); ++i) {
            if (integer_at(in[1], i) == 0) fail_requirement(node.attributes, node.origin.get(), in[0], i);
          }
          return in[0];
        },
    .derivative = [](const Backward& d) { return d.g; },
});

const Op op::Random({
    .name = "random",
    .infer =
        [](const Node& node) {
          expect_inputs(node, 1);
          expect(node[0].type() == Type{DType::UInt64, {}}, "a random key cannot be {}", node[0].type());
          return Types{{DType::Float32, node.attributes.ints("shape")}};
        },
    .evaluate =
        [](const Node& node, const Tensors& in) {
          const std::uint64_t key = random_bits(in[0].item<std::uint64_t>(), node.attributes.integer("stream"));
          Tensor result = Tensor::empty(node.type());
          for (std::int64_t i = 0; i < result.size(); ++i) set_real(result, i, random_unit(key, i));
          return result;
        },
});

void fail_requirement(const Attributes& attributes, const Origin* origin, const Tensor& values, std::int64_t index) {
  const Wide integer = integer_at(values, index);
  const std::string shown = is_float(values.dtype()) ? text("{}", real_at(values, index))
                            : integer < 0            ? text("{}", static_cast<std::int64_t>(integer))
                                                     : text("{}", static_cast<std::uint64_t>(integer));
  // The message may hold names from a file, so it is no format string.
  std::string message = attributes.string("message");
  if (const std::size_t at = message.find("{}"); at != std::string::npos) message.replace(at, 2, shown);
  throw InputError(origin ? origin->description + ": " + message : message);
}

Value require(Value x, Value condition, std::string message) {
  return apply(op::Require, {x, condition}, {{"message", std::move(message)}});
}

Value checked_indices(Value indices, std::int64_t size) {
  const Value wide = cast(indices, DType::Int64);
  const auto bound = static_cast<double>(size);
  const Value checked = require(wide, (wide >= -bound) & (wide < bound),
                                text("the index {{}} is out of range for an axis of size {}", size));
  return select(checked < 0, checked + bound, checked);
}

Value gather(Value x, Value indices) { return apply(op::Gather, {x, indices}); }

Value scatter(Value x, Value indices, Value updates, std::string combine) {
  return apply(op::Scatter, {x, indices, updates}, {{"combine", std::move(combine)}});
}

Value take(Value x, Value indices, std::int64_t axis) {
  const Shape outer = between(x.shape(), 0, axis);
  const Shape inner = between(x.shape(), axis + 1, x.rank());
  const Value rows = gather(reshape(x, {element_count(outer), x.shape()[axis], element_count(inner)}),
                            broadcast(reshape(indices, {1, indices.size()}), {element_count(outer), indices.size()}));
  return reshape(rows, concatenated(outer, indices.shape(), inner));
}

Value take_along(Value x, Value indices, std::int64_t axis) {
  const Value lines = move_axis(indices, axis, x.rank() - 1);
  const std::int64_t count = element_count(between(lines.shape(), 0, x.rank() - 1));
  const Value picked = gather(reshape(move_axis(x, axis, x.rank() - 1), {count, x.shape()[axis], 1}),
                              reshape(lines, {count, lines.shape().back()}));
  return move_axis(reshape(picked, lines.shape()), x.rank() - 1, axis);
}

Value random(Value key, const Shape& shape, std::int64_t stream) {
  return apply(op::Random, {key}, {{"shape", shape}, {"stream", stream}});
}

}  // namespace intaglio
