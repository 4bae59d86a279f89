// Primitives that depend on run-time values for where they read or write, or for whether the call goes on.
#include "ir/indexing.h"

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

Tensor evaluate_scatter(const Node& node, const Tensors& in) {
  const Op* combine = scatter_combiner(node);
  Tensor result = in[0].clone();
  const std::size_t size = size_of(result.dtype());
  std::int64_t next = 0;
  for (const std::int64_t at : indexed_positions(in[0], in[1])) {
    if (!combine) {
      std::copy_n(in[2].data() + (next++ * size), size, result.data() + (at * size));
    } else if (is_float(result.dtype())) {
      set_real(result, at, combine->real(real_at(result, at), real_at(in[2], next++)));
    } else {
      set_integer(result, at, combine->integer(integer_at(result, at), integer_at(in[2], next++)));
    }
  }
  return result;
}

/// All that tie for a place, the original among them, share its gradient equally.
Value scattered_extreme_derivative(const Backward& d) {
  const Value g = widen(d.g);
  const Value stays = equal(d[0], d.y) | is_nan(d[0]);
  const Value wins = equal(d[2], gather(d.y, d[1])) | is_nan(d[2]);
  const Value share = cast(g / scatter(cast(stays, g.dtype()), d[1], cast(wins, g.dtype()), "add"), d.g.dtype());
  return d.wrt == 0 ? select(stays, share, 0) : select(wins, gather(share, d[1]), 0);
}

/// An update's slope is the product of the other factors. Zeros are kept apart, since they cannot be divided out.
Value product_derivative(const Backward& d) {
  if (d.wrt == 0) return scatter(d.g, d[1], d[2], "mul");
  const Value x = widen(d[0]);
  const Value updates = widen(d[2]);
  const auto sum_of_others = [&](Value own) { return gather(scatter(full_like(x, 0), d[1], own, "add"), d[1]) - own; };
  const Value is_zero = equal(updates, 0);
  const Value nonzero = select(is_zero, 1, updates);
  const Value slope = gather(widen(d.g) * scatter(x, d[1], nonzero, "mul"), d[1]) / nonzero;
  // A lone zero enters as a factor, for the sake of second derivatives.
  const Value zeros = sum_of_others(cast(is_zero, x.dtype()));
  const Value factor = select(equal(zeros, 1), sum_of_others(select(is_zero, updates, 0)), 0);
  return cast(select(equal(zeros, 0), slope, slope * factor), d.g.dtype());
}

Value scatter_derivative(const Backward& d) {
  const Op* combine = scatter_combiner(d.node);
  if (combine == &op::Add) return d.wrt == 0 ? d.g : gather(d.g, d[1]);
  if (combine) return combine == &op::Mul ? product_derivative(d) : scattered_extreme_derivative(d);
  if (d.wrt == 0) return scatter(d.g, d[1], full_like(d[2], 0), "replace");
  // Of several updates to one place, only the last counts.
  const Shape turns_shape{d[1].shape()[0], d[1].shape()[1], 1};
  const Value turns = broadcast(iota(d.g.graph(), DType::Int64, turns_shape, 1), turns_shape);
  const Value blank = d.g.graph().full({DType::Int64, {d.g.shape()[0], d.g.shape()[1], 1}}, 0);
  return select(equal(gather(scatter(blank, d[1], turns, "replace"), d[1]), turns), gather(d.g, d[1]), 0);
}

}  // namespace

const Op* scatter_combiner(const Node& scatter) {
  const std::string& combine = scatter.attributes.string("combine");
  for (const Op* op : {&op::Add, &op::Mul, &op::Max, &op::Min}) {
    if (op->name == combine) return op;
  }
  expect(combine == "replace", "scatter cannot combine by {}", quote(combine));
  return nullptr;
}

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
          expect(!scatter_combiner(node) || node[0].dtype() != DType::String, "strings can only be replaced");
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
          // A piece of a larger tensor has the index of its first element.
          const std::int64_t first = node.attributes.has("first") ? node.attributes.integer("first") : 0;
          Tensor result = Tensor::empty(node.type());
          for (std::int64_t i = 0; i < result.size(); ++i) set_real(result, i, random_unit(key, first + i));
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

Value checked_range(Value numbers, std::int64_t most, std::string_view what) {
  const Value wide = cast(numbers, DType::Int64);
  return require(wide, (wide >= 0) & (wide <= static_cast<double>(most)),
                 text("the {} {{}} is not between 0 and {}", what, most));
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

Value scatter_along(Value x, Value indices, Value updates, std::int64_t axis, const std::string& combine) {
  const std::int64_t last = x.rank() - 1;
  if (element_count(between(indices.shape(), axis + 1, x.rank())) != 1) {
    const auto lines = [&](Value value) { return move_axis(value, axis, last); };
    const Value each = broadcast(indices, updates.shape());
    return move_axis(scatter_along(lines(x), lines(each), lines(updates), last, combine), last, axis);
  }
  const std::int64_t batches = element_count(between(x.shape(), 0, axis));
  const std::int64_t picks = updates.shape()[axis];
  const std::int64_t width = element_count(between(x.shape(), axis + 1, x.rank()));
  const Value rows = broadcast(indices, concatenated(between(updates.shape(), 0, axis + 1), Shape(last - axis, 1)));
  return reshape(scatter(reshape(x, {batches, x.shape()[axis], width}), reshape(rows, {batches, picks}),
                         reshape(updates, {batches, picks, width}), combine),
                 x.shape());
}

Value random(Value key, const Shape& shape, std::int64_t stream) {
  return apply(op::Random, {key}, {{"shape", shape}, {"stream", stream}});
}

}  // namespace intaglio
