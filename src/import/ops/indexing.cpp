// Operators that pick elements by the values of another tensor.
#include "import/ops/indexing.h"

namespace intaglio {
namespace {

Value gathered(const Call& call) {
  const Value x = call[0];
  const std::int64_t axis = call.axis(x.rank());
  const std::int64_t size = x.shape()[axis];
  // One constant index is a view.
  if (const std::optional<double> index = uniform_value(call[1]); index && call[1].size() == 1) {
    const auto row = convert<std::int64_t>(*index);
    if (row >= -size && row < size) {
      return reshape(
          slice_axis(x, axis, row < 0 ? row + size : row, 1),
          concatenated(between(x.shape(), 0, axis), call[1].shape(), between(x.shape(), axis + 1, x.rank())));
    }
  }
  return take(x, checked_indices(call[1], size), axis);
}

Value gathered_elements(const Call& call) {
  Value x = call[0];
  const Value indices = call[1];
  const std::int64_t axis = call.axis(x.rank());
  expect(indices.rank() == x.rank(), "cannot index {} by {}", x.shape(), indices.shape());
  for (std::int64_t other = 0; other < x.rank(); ++other) {
    if (other != axis) x = slice_axis(x, other, 0, indices.shape()[other]);
  }
  return take_along(x, checked_indices(indices, x.shape()[axis]), axis);
}

Value gathered_nd(const Call& call) {
  const TupleIndexing indexing(call[0], call[1], call.integer("batch_dims"));
  return reshape(gather(indexing.table, indexing.rows), indexing.picked_shape);
}

}  // namespace

TupleIndexing::TupleIndexing(Value x, Value indices, std::int64_t batch) {
  const std::int64_t last = indices.rank() - 1;
  expect(batch >= 0 && batch <= last && batch + indices.shape().back() <= x.rank() &&
             between(x.shape(), 0, batch) == between(indices.shape(), 0, batch),
         "cannot index {} by {} with {} batch axes", x.shape(), indices.shape(), batch);
  const std::int64_t end = batch + indices.shape().back();
  const Shape picks = between(indices.shape(), 0, last);
  Value row = x.graph().full({DType::Int64, concatenated(picks, {1})}, 0);
  for (std::int64_t axis = batch; axis < end; ++axis) {
    row = row * static_cast<double>(x.shape()[axis]) +
          checked_indices(slice_axis(indices, last, axis - batch, 1), x.shape()[axis]);
  }
  const auto count = [](const Shape& shape, std::int64_t from, std::int64_t to) {
    return element_count(between(shape, from, to));
  };
  table = reshape(x, {count(x.shape(), 0, batch), count(x.shape(), batch, end), count(x.shape(), end, x.rank())});
  rows = reshape(row, {count(picks, 0, batch), count(picks, batch, last)});
  picked_shape = concatenated(picks, between(x.shape(), end, x.rank()));
}

void add_indexing(OperatorRegistry& ops) {
  const std::vector<InputRule> inputs{{"data", kAny}, setting("indices", kIndices)};
  ops.add("Gather", since(1), {.inputs = inputs, .attributes = {{"axis", 0}}}, gathered);
  ops.add("GatherElements", since(11), {.inputs = inputs, .attributes = {{"axis", 0}}}, gathered_elements);
  ops.add("GatherND", since(11), {.inputs = inputs, .attributes = {{"batch_dims", 0}}}, gathered_nd);
}

}  // namespace intaglio
