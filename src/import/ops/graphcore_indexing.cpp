// PopART's operators that read, write and order elements by run-time values.
#include "import/loops.h"
#include "import/ops/graphcore.h"
#include "import/ops/indexing.h"

namespace intaglio {
namespace {

/// A window of a fixed size, at offsets that only running tells.
class DynamicWindow {
 public:
  explicit DynamicWindow(const Call& call) : axes_(axes_within(call.ints("axes"), call[0].rank())) {
    const Ints& sizes = call.ints("sizes");
    expect(sizes.size() == axes_.size() && call[1].size() == std::ssize(sizes),
           "the axes {}, the sizes {} and offsets of shape {} do not go together", axes_, sizes, call[1].shape());
    const Value offsets = reshape(call[1], {call[1].size()});
    for (std::int64_t i = 0; i < offsets.size(); ++i) {
      const std::int64_t room = call[0].shape()[axes_[i]] - element_count({sizes[i]});
      expect(room >= 0, "the sizes {} do not fit in {}", sizes, call[0].shape());
      indices_.push_back(checked_range(slice_axis(offsets, 0, i, 1), room, "offset") +
                         iota(call.graph(), DType::Int64, {sizes[i]}, 0));
    }
  }

  Value read(Value x) const {
    for (std::size_t i = 0; i < axes_.size(); ++i) x = take(x, indices_[i], axes_[i]);
    return x;
  }

  /// `x` with the window's contents changed, where `x` is already cut down along the first `done` axes.
  Value changed(Value x, const std::function<Value(Value)>& change, std::size_t done = 0) const {
    if (done == axes_.size()) return change(x);
    const Value rows = changed(take(x, indices_[done], axes_[done]), change, done + 1);
    Shape line(x.rank(), 1);
    line[axes_[done]] = indices_[done].size();
    return scatter_along(x, reshape(indices_[done], line), rows, axes_[done], "replace");
  }

 private:
  Ints axes_;
  Values indices_;
};

/// For each row of the destination, its row in the source, or -1 if it stays.
Tensors copied_rows(const Tensors& in, std::int64_t source, std::int64_t destination) {
  const Ints counts = in[0].to_vector<std::int64_t>();
  const Ints from = in[1].to_vector<std::int64_t>();
  const Ints to = in[2].to_vector<std::int64_t>();
  Ints rows(destination, -1);
  for (std::size_t i = 0; i < counts.size(); ++i) {
    if (counts[i] == 0) continue;
    if (std::min({counts[i], from[i], to[i]}) < 0 || counts[i] > std::min(source - from[i], destination - to[i])) {
      fail<InputError>("cannot copy {} rows from row {} of {} to row {} of {}", counts[i], from[i], source, to[i],
                       destination);
    }
    std::ranges::copy(range(from[i], from[i] + counts[i]), rows.begin() + to[i]);
  }
  return {Tensor({destination}, rows)};
}

Value sequence_slice(const Call& call) {
  const Value both = concat({call[0], call.flag("zeroUnused") ? full_like(call[1], 0) : call[1]}, 0);
  expect(call[2].size() == call[3].size() && call[2].size() == call[4].size(), "each count needs two offsets");
  const auto run = [source = call[0].shape()[0], destination = call[1].shape()[0]](const Tensors& in) {
    return copied_rows(in, source, destination);
  };
  const Type type{DType::Int64, {call[1].shape()[0]}};
  const Value rows = on_host({.name = "copied_rows", .types = {type}, .run = run}, {call[2], call[3], call[4]})[0];
  const Value own_rows = iota(call.graph(), DType::Int64, type.shape, 0) + static_cast<double>(call[0].shape()[0]);
  return take(both, select(rows < 0, own_rows, rows), 0);
}

/// The packed row of each step of each sequence, as [sequences, longest]. For padding it is `rows`, one past the last.
Value packed_rows(Value offsets, Value lengths, std::int64_t longest, std::int64_t rows) {
  expect(offsets.rank() == 1 && lengths.shape() == offsets.shape(), "the offsets {} do not fit the lengths {}",
         offsets.shape(), lengths.shape());
  const Value step = iota(offsets.graph(), DType::Int64, {element_count({longest})}, 0);
  const Value is_real = step < with_axis(checked_range(lengths, longest, "length"), 1);
  const Value row = with_axis(cast(offsets, DType::Int64), 1) + step;
  const auto end = static_cast<double>(rows);
  const Value is_valid = logical_not(is_real) | ((row >= 0) & (row < end));
  return select(is_real, require(row, is_valid, text("the row {{}} is not one of {} packed rows", rows)), end);
}

/// The operands are data, offsets and lengths for each input of the callback, and then the result's offsets and
/// lengths.
Value packed_block(const Call& call) {
  const Ints& longest = call.ints("maxSequenceLengths");
  const std::size_t last = 3 * longest.size();
  expect(!longest.empty() && call.operands().size() == last + 2, "{} inputs do not fit the maxSequenceLengths {}",
         call.operands().size(), longest);
  const std::int64_t sequences = call[last].size();
  const std::int64_t batch = call.integer("callbackBatchSize");
  expect(batch > 0 && sequences % batch == 0, "cannot divide {} sequences into batches of {}", sequences, batch);
  const auto zero_rows = [](Value like, std::int64_t count, std::int64_t leading) {
    return like.graph().full({like.dtype(), concatenated({count}, between(like.shape(), leading, like.rank()))}, 0);
  };

  Values batches;
  for (std::size_t input = 0; input < last; input += 3) {
    const Value data = call[input];
    expect(data.rank() > 0 && call[input + 1].size() == sequences, "input {} does not hold {} sequences", input,
           sequences);
    const Value rows = packed_rows(call[input + 1], call[input + 2], longest[input / 3], data.shape()[0]);
    batches.push_back(
        take(concat({data, zero_rows(data, 1, 1)}, 0), reshape(rows, {sequences / batch, batch, rows.shape()[1]}), 0));
  }
  const Trip end = repeat(call, {{}, batches}, sequences / batch, false, [&](Value /*trip*/, const Trip& in) {
    return TripResult{{{}, call.body("callback", in.stacked)}};
  });
  expect(end.stacked.size() == 1 && end.stacked[0].rank() >= 3 && end.stacked[0].shape()[1] == batch,
         "the callback must give one batch of {} sequences", batch);

  const Value padded = end.stacked[0];
  const std::int64_t size = element_count({call.integer("resultSize")});
  const Value rows = packed_rows(call[last], call[last + 1], padded.shape()[2], size);
  const Value zeros = zero_rows(padded, size + 1, 3);
  const Shape table = around(zeros.shape(), 0);
  const Value packed = scatter(reshape(zeros, table), reshape(rows, {1, rows.size()}),
                               reshape(padded, {1, rows.size(), table[2]}), "replace");
  return slice_axis(reshape(packed, zeros.shape()), 0, 0, size);
}

Value grouped_gather(const Call& call) {
  const Value x = call[0];
  const std::int64_t axis = call.axis(x.rank());
  const std::int64_t groups = call.integer("group_size");
  const Value indices = checked_indices(call[1], x.shape()[axis]);
  if (groups == 1) return take(x, indices, axis);
  expect(groups > 1 && axis > 0 && x.shape()[0] == groups && indices.rank() > 0 && indices.shape()[0] == groups,
         "cannot index axis {} of {} by {} in {} groups", axis, x.shape(), indices.shape(), groups);
  const Shape table = around(x.shape(), axis);
  const std::int64_t picks = indices.size() / groups;
  const Value rows = broadcast(reshape(indices, {groups, 1, picks}), {groups, table[0] / groups, picks});
  return reshape(gather(reshape(x, table), reshape(rows, {table[0], picks})),
                 concatenated(between(x.shape(), 0, axis), between(indices.shape(), 1, indices.rank()),
                              between(x.shape(), axis + 1, x.rank())));
}

/// Gives the indices the rank of the source. A list for each group lies along the axis, and others lead.
Value aligned_indices(Value indices, std::int64_t rank, std::int64_t axis, bool has_groups) {
  Shape shape = indices.shape();
  const std::int64_t first = has_groups ? 1 : 0;
  expect(indices.rank() <= rank && axis >= first, "indices of shape {} do not fit axis {} of {} axes", shape, axis,
         rank);
  if (indices.rank() == first + 1) shape.insert(shape.begin() + first, axis - first, 1);
  shape.resize(rank, 1);
  return reshape(indices, shape);
}

Value scatter_reduced(const Call& call) {
  Value source = widen(call[0]);
  const std::int64_t axis = call.axis(source.rank());
  Value indices = aligned_indices(call[1], source.rank(), axis, call.integer("group_size") > 1);
  if (!call.flag("enable_index_broadcast")) {
    source = slice(source, Ints(source.rank()), indices.shape(), Ints(source.rank(), 1));
  }
  Shape shape = source.shape();
  shape[axis] = call.integer("axis_size");
  expect(!call[2] || call[2].shape() == shape, "the initial values must have the shape {}", shape);
  indices = checked_indices(indices, element_count({shape[axis]}));

  const std::string& reduction = call.choice("reduction", {"sum", "mul", "max", "min", "none"});
  Graph& graph = call.graph();
  Value start = call[2] ? widen(call[2]) : graph.full({source.dtype(), shape}, reduction == "mul" ? 1 : 0);
  if (!call[2] && (reduction == "max" || reduction == "min")) {
    // The zeros are only for the slots that nothing reaches.
    const Value loser = graph.constant(reduction == "max" ? lowest(source.dtype()) : highest(source.dtype()));
    start = scatter_along(start, indices, broadcast(loser, source.shape()), axis, "replace");
  }
  const std::string combine = reduction == "sum" ? "add" : reduction == "none" ? "replace" : reduction;
  return cast(scatter_along(start, indices, source, axis, combine), call[0].dtype());
}

Values median(const Call& call) {
  const Value x = call[0];
  Ints axes = call.ints("axes").empty() ? range(x.rank()) : axes_within(call.ints("axes"), x.rank());
  std::ranges::sort(axes);
  Ints others = range(x.rank());
  std::erase_if(others, [&](std::int64_t axis) { return contains(axes, axis); });
  const std::int64_t count = element_count(permuted(x.shape(), axes));
  expect(count > 0, "the axes {} of {} are empty", axes, x.shape());
  const Value lines = reshape(transpose(x, concatenated(others, axes)), {x.size() / count, count});
  const std::int64_t middle = (count - 1) / 2;
  const Value index = slice_axis(ranking(lines, 1, middle + 1, false), 1, middle, 1);

  Shape shape = x.shape();
  for (const std::int64_t axis : axes) shape[axis] = 1;
  if (!call.flag("keepdims")) shape = permuted(shape, others);
  return {reshape(take_along(lines, index, 1), shape), reshape(cast(index, DType::Int32), shape)};
}

Values sorted(const Call& call) {
  const std::int64_t axis = call.axis(call[0].rank());
  const Value indices = ranking(call[0], axis, call[0].shape()[axis], call.flag("descending"));
  return {take_along(call[0], indices, axis), cast(indices, DType::Int32)};
}

/// How many boundaries lie below each element, or with `counts_equal` not above it.
Value buckets(Value x, Value boundaries, bool counts_equal) {
  expect(boundaries.rank() == 1, "the boundaries are {}, but they must be a list", boundaries.shape());
  const auto run = [counts_equal](const Tensors& in) {
    const Reals edges = in[1].to_vector<double>();
    if (!std::ranges::is_sorted(edges)) fail<InputError>("the boundaries are not in ascending order");
    Ints found;
    for (const double value : in[0].to_vector<double>()) {
      const auto is_passed = [&](double edge) { return counts_equal ? !(edge > value) : !(edge >= value); };
      found.push_back(std::ranges::partition_point(edges, is_passed) - edges.begin());
    }
    return Tensors{Tensor(in[0].shape(), found)};
  };
  const char* name = counts_equal ? "edges_not_above" : "edges_below";
  return on_host({.name = name, .types = {{DType::Int64, x.shape()}}, .run = run}, {x, boundaries})[0];
}

Value histogram(const Call& call) {
  const Reals& levels = call.reals("levels");
  const Value x = reshape(call.flag("absoluteOfInput") ? abs(call[0]) : call[0], {call[0].size()});
  const Value bins = buckets(x, call.graph().constant({{std::ssize(levels)}, levels}), true);
  const Value zeros = call.graph().full({DType::UInt32, {std::ssize(levels) + 1}}, 0);
  return scatter_along(zeros, bins, call.graph().full({DType::UInt32, x.shape()}, 1), 0, "add");
}

void add_windows(OperatorRegistry& ops) {
  const auto windowed = [](const std::vector<InputRule>& more) {
    Definition definition{.inputs = {{"X", kNumbers | kBool}, setting("offsets", kIntegers)},
                          .attributes = {required("axes", Ints()), required("sizes", Ints()), {"noOverlap", 0}},
                          .note = "A window that reaches past the tensor is an error."};
    definition.inputs.insert(definition.inputs.end(), more.begin(), more.end());
    return definition;
  };
  ops.add("DynamicSlice", graphcore(), windowed({optional_setting("buffer", like(0))}), [](const Call& call) {
    const Value contents = DynamicWindow(call).read(call[0]);
    return call[2] ? reshape(contents, call[2].shape()) : contents;
  });
  ops.add("DynamicUpdate", graphcore(), windowed({{"slice", like(0)}}), [](const Call& call) {
    return DynamicWindow(call).changed(call[0], [&](Value old) { return reshape(call[2], old.shape()); });
  });
  ops.add("DynamicAdd", graphcore(), windowed({{"slice", like(0)}}), [](const Call& call) {
    return DynamicWindow(call).changed(call[0], [&](Value old) { return old + reshape(call[2], old.shape()); });
  });
  ops.add("DynamicZero", graphcore(), windowed({}), [](const Call& call) {
    return DynamicWindow(call).changed(call[0], [](Value old) { return full_like(old, 0); });
  });
}

}  // namespace

void add_graphcore_indexing(OperatorRegistry& ops) {
  add_windows(ops);
  const InputRule numbers{"X", kNumbers};
  const InputRule indices = setting("indices", kIntegers);
  ops.add("SequenceSlice", graphcore(),
          {{{"source", kAny},
            {"destination", like(0)},
            setting("N", kIntegers),
            setting("source_offsets", kIntegers),
            setting("destination_offsets", kIntegers)},
           {required("zeroUnused", 0)}},
          sequence_slice);
  ops.add("PackedDataBlock", graphcore(),
          {.inputs = {{"inputs", kNumbers | kBool, Arity::Variadic}},
           .attributes = {required("maxSequenceLengths", Ints()), required("resultSize", 0),
                          required("callbackBatchSize", 0), required("callback", Subgraph())},
           .result = kUnknown},
          packed_block);
  ops.add("GroupedGather", graphcore(), {{{"X", kAny}, indices}, {{"axis", 0}, {"group_size", 1}}}, grouped_gather);
  ops.add("ScatterReduce", graphcore(),
          {{numbers, indices, {"initial_values", like(0), Arity::Optional}},
           {required("axis_size", 0),
            {"axis", -1},
            {"reduction", "sum"},
            {"group_size", 1},
            {"enable_index_broadcast", 1}}},
          scatter_reduced);
  ops.add("ReduceMedian", graphcore(), {{numbers}, {{"axes", Ints()}, {"keepdims", 1}}, 2}, median);
  ops.add("Sort", graphcore(), {{numbers}, {{"axis", -1}, {"descending", 0}, {"stable", 0}}, 2}, sorted);
  ops.add("Bucketize", graphcore(),
          {.inputs = {numbers, setting("boundaries", kNumbers)},
           .attributes = {{"right", 0}},
           .result = one_of(DType::Int32)},
          [](const Call& call) { return cast(buckets(call[0], call[1], call.flag("right")), DType::Int32); });
  ops.add("Histogram", graphcore(),
          {.inputs = {numbers},
           .attributes = {required("levels", Reals()), {"absoluteOfInput", 0}},
           .result = one_of(DType::UInt32)},
          histogram);
}

}  // namespace intaglio
