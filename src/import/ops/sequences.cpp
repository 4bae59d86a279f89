// Sequences and optionals. Their structure is known while a model is imported, and they are gone afterwards.
#include <numeric>

#include "import/importer.h"
#include "import/ops/stacks.h"

namespace intaglio {
namespace {

/// From the input `input`, which may count from the end; or else `last`, the greatest that is allowed.
std::int64_t position(const Call& call, std::size_t input, std::int64_t last) {
  const std::int64_t size = std::ssize(items(call[0]));
  const std::int64_t given = call[input] ? call.known(input).item<std::int64_t>() : last;
  if (given < -size || given > last) {
    fail<InputError>("the position {} is out of range for a sequence of {}", given, size);
  }
  return given < 0 ? given + size : given;
}

Value item_at(const Call& call) {
  const Values& all = items(call[0]);
  const auto is_alike = [&](Value item) { return item.type() == all[0].type(); };
  // A loop over a sequence can stay one node.
  if (call.context().varies(call[1]) && !all.empty() && std::ranges::all_of(all, is_alike)) {
    return take(stacked(all, 0), checked_indices(reshape(call[1], {}), std::ssize(all)), 0);
  }
  return all[position(call, 1, std::ssize(all) - 1)];
}

Value inserted(const Call& call) {
  Values all = items(call[0]);
  all.insert(all.begin() + position(call, 2, std::ssize(all)), call[1]);
  const DType element = all.size() == 1 ? call[1].dtype() : element_type(call[0]);
  return sequence(call.graph(), std::move(all), element);
}

Value erased(const Call& call) {
  Values all = items(call[0]);
  all.erase(all.begin() + position(call, 1, std::ssize(all) - 1));
  return sequence(call.graph(), std::move(all), element_type(call[0]));
}

Value split_to_sequence(const Call& call) {
  const Value x = call[0];
  const std::int64_t axis = call.axis(x.rank());
  const std::int64_t total = x.shape()[axis];
  Ints sizes = call.known_ints(1).value_or(Ints{1});
  if (!call[1] || call[1].rank() == 0) {
    const std::int64_t most = sizes[0];
    // PyTorch writes `unbind` with a split of 1, and ONNX Runtime then honours keepdims.
    if (most == 1 && !call.flag("keepdims")) return sequence(call.graph(), unstacked(x, axis), x.dtype());
    expect(most > 0 && std::cmp_less_equal(total / most, limits::kNodes / 4), "cannot split {} into parts of {}", total,
           most);
    sizes.assign(total / most, most);
    if (total % most != 0) sizes.push_back(total % most);
  }
  expect(std::ranges::all_of(sizes, is_modest) && std::reduce(sizes.begin(), sizes.end()) == total,
         "cannot split {} into parts of {}", total, sizes);
  Values parts;
  std::int64_t start = 0;
  for (const std::int64_t size : sizes) parts.push_back(slice_axis(x, axis, std::exchange(start, start + size), size));
  return sequence(call.graph(), std::move(parts), x.dtype());
}

Value concatenated_items(const Call& call) {
  const Values& all = items(call[0]);
  expect(!all.empty(), "the sequence is empty");
  if (call.flag("new_axis")) return stacked(all, call.axis(all[0].rank() + 1));
  const std::int64_t axis = call.axis(all[0].rank());
  if (!whole_of(all)) return concat(all, axis);
  Shape shape = all[0].shape();
  shape[axis] *= std::ssize(all);
  return reshape(stacked(all, axis), shape);
}

Values sequence_mapped(const Call& call) {
  const std::size_t length = items(call[0]).size();
  const std::vector<ValueInfo>& outputs = call.context().body("body").blueprint->outputs;
  std::vector<Values> lists(outputs.size());
  for (std::size_t i = 0; i < length; ++i) {
    Values arguments = call.operands();
    for (Value& argument : arguments) {
      if (argument.dtype() != DType::Sequence) continue;
      expect(items(argument).size() == length, "its sequences have the lengths {} and {}", length,
             items(argument).size());
      argument = items(argument)[i];
    }
    const Pushed trip(call.context().trips, call.graph().full({DType::Int64, {}}, static_cast<double>(i)));
    for (auto list = lists.begin(); const Value result : call.body("body", arguments)) list++->push_back(result);
  }
  Values results;
  for (std::size_t i = 0; i < lists.size(); ++i) {
    results.push_back(sequence(call.graph(), lists[i], length == 0 ? outputs[i].dtype : lists[i][0].dtype()));
  }
  return results;
}

bool has_element(const Call& call) { return call[0] && call[0].dtype() != DType::None; }

}  // namespace

void add_sequences(OperatorRegistry& ops) {
  const InputRule list{"input_sequence", kSequence};
  const InputRule place = optional_setting("position", kIndices);
  ops.add("SequenceEmpty", since(11), {.attributes = {{"dtype", 1}}, .result = kSequence},
          [](const Call& call) { return sequence(call.graph(), {}, call.dtype("dtype")); });
  ops.add("SequenceConstruct", since(11), {.inputs = {{"inputs", kAny, Arity::Variadic}}, .result = kSequence},
          [](const Call& call) { return sequence(call.graph(), call.operands(), call[0].dtype()); });
  ops.add("SequenceLength", since(11), {.inputs = {setting("input_sequence", kSequence)}, .result = kInt64},
          [](const Call& call) { return call.graph().constant(Tensor::scalar(std::ssize(items(call[0])))); });
  ops.add("SequenceAt", since(11), {.inputs = {list, setting("position", kIndices)}, .result = kUnknown}, item_at);
  ops.add("SequenceInsert", since(11), {.inputs = {list, {"tensor", kAny}, place}}, inserted);
  ops.add("SequenceErase", since(11), {.inputs = {list, place}}, erased);
  ops.add("SplitToSequence", since(11),
          {.inputs = {{"input", kAny}, optional_setting("split", kIndices)},
           .attributes = {{"axis", 0}, {"keepdims", 1}},
           .result = kSequence},
          split_to_sequence);
  ops.add("ConcatFromSequence", since(11),
          {.inputs = {list}, .attributes = {required("axis", 0), {"new_axis", 0}}, .result = kUnknown},
          concatenated_items);
  ops.add("SequenceMap", since(17),
          {{list, {"additional_inputs", kAny | kSequence, Arity::AnyNumber}},
           {required("body", Subgraph())},
           Definition::kAnyNumber},
          sequence_mapped);

  ops.add("Optional", since(15),
          {.inputs = {{"input", kAnything, Arity::Optional}}, .attributes = {allowed("type", 0)}, .result = kUnknown},
          [](const Call& call) { return call[0] ? call[0] : nothing(call.graph()); });
  ops.add("OptionalHasElement", since(15), {.inputs = {optional_setting("input", kAnything)}, .result = kBool},
          [](const Call& call) { return call.graph().full({DType::Bool, {}}, has_element(call) ? 1 : 0); });
  ops.add("OptionalGetElement", since(15), {.inputs = {{"input", kAnything}}}, [](const Call& call) {
    if (!has_element(call)) fail<InputError>("the optional is empty");
    return call[0];
  });
}

}  // namespace intaglio
