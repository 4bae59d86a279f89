// Operators that make a tensor from attributes or from shapes.
#include "import/ops/families.h"

namespace intaglio {
namespace {

Value constant(const Call& call) {
  expect(std::distance(call.attributes().begin(), call.attributes().end()) == 1, "it must have exactly one value");
  const Attribute& value = call.attributes().begin()->second;
  if (const auto* integer = std::get_if<std::int64_t>(&value)) return call.graph().constant(Tensor::scalar(*integer));
  if (const auto* real = std::get_if<double>(&value)) return call.graph().full({DType::Float32, {}}, *real);
  if (const auto* ints = std::get_if<Ints>(&value)) return ints_constant(call.graph(), *ints);
  if (const auto* reals = std::get_if<Reals>(&value)) {
    return call.graph().constant(Tensor({std::ssize(*reals)}, *reals).cast(DType::Float32));
  }
  if (const auto* string = std::get_if<std::string>(&value)) {
    return call.graph().constant(Tensor::strings({}, {*string}));
  }
  if (const auto* strings = std::get_if<Names>(&value)) {
    return call.graph().constant(Tensor::strings({std::ssize(*strings)}, *strings));
  }
  return call.graph().constant(std::get<Tensor>(value));
}

Value shape_of(const Call& call) {
  const std::int64_t rank = call[0].rank();
  const auto bound = [&](const char* name) {
    const std::int64_t axis = std::clamp(call.integer(name), -rank, rank);
    return axis < 0 ? axis + rank : axis;
  };
  return ints_constant(call.graph(), between(call[0].shape(), bound("start"), std::max(bound("start"), bound("end"))));
}

Value counted_range(const Call& call) {
  const Tensor start = call.known(0);
  const Tensor limit = call.known(1);
  const Tensor delta = call.known(2);
  expect(start.size() == 1 && limit.size() == 1 && delta.item<double>() != 0,
         "it needs three scalars, and a delta other than 0");
  const double span = is_float(start.dtype()) ? start.dtype() == DType::Float64
                                                    ? limit.item<double>() - start.item<double>()
                                                    : limit.item<float>() - start.item<float>()
                                              : static_cast<double>(integer_at(limit, 0) - integer_at(start, 0));
  const auto count = convert<std::int64_t>(std::max(std::ceil(span / delta.item<double>()), 0.0));
  const auto wide = [&](std::size_t input) {  // floats stay in the graph, for their gradient
    return widen(reshape(is_float(start.dtype()) ? call[input] : call.graph().constant(call.known(input)), {}));
  };
  return cast(iota(call.graph(), wide(0).dtype(), {count}, 0) * wide(2) + wide(0), start.dtype());
}

/// How far each element of a matrix, or of a stack of them, lies to the right of the diagonal.
Value diagonal_number(Value x) {
  expect(x.rank() >= 2, "{} is no matrix", x.shape());
  return iota(x.graph(), DType::Int64, x.shape(), x.rank() - 1) -
         iota(x.graph(), DType::Int64, x.shape(), x.rank() - 2);
}

Value triangle(const Call& call) {
  const Value k = call[1] ? reshape(call[1], {}) : call.graph().full({DType::Int64, {}}, 0);
  const Value diagonal = diagonal_number(call[0]);
  return select(call.flag("upper") ? diagonal >= k : diagonal <= k, call[0], 0);
}

Value one_hot(const Call& call) {
  const auto depth = call.known(1).item<std::int64_t>();
  const std::int64_t axis = call.axis(call[0].rank() + 1);
  Shape shape = call[0].shape();
  shape.insert(shape.begin() + axis, 1);
  const Value index = reshape(cast(call[0], DType::Int64), shape);
  shape[axis] = depth;
  const Value is_hot = equal(select(index < 0, index + static_cast<double>(depth), index),
                             iota(call.graph(), DType::Int64, shape, axis));
  const Value values = reshape(call[2], {2});
  return select(is_hot, slice_axis(values, 0, 1, 1), slice_axis(values, 0, 0, 1));
}

}  // namespace

void add_generators(OperatorRegistry& ops) {
  ops.add("Constant", since(1),
          {.attributes = {allowed("value", Tensor()), allowed("value_float", 0.0), allowed("value_floats", Reals()),
                          allowed("value_int", 0), allowed("value_ints", Ints()), allowed("value_string", ""),
                          allowed("value_strings", Names()), allowed("sparse_value", Tensor())},
           .result_attribute = "value"},
          constant);
  ops.add("ConstantOfShape", since(9),
          {.inputs = {setting("input")}, .attributes = {{"value", Tensor::scalar(0.0F)}}, .result_attribute = "value"},
          [](const Call& call) {
            return broadcast(call.graph().constant(call.attributes().tensor("value").reshape({})),
                             call.known(0).to_vector<std::int64_t>());
          });
  ops.add("Shape", since(1),
          {.inputs = {setting("data", kAny)}, .attributes = {{"start", 0}, {"end", INT64_MAX}}, .result = kInt64},
          shape_of);
  ops.add("Size", since(1), {.inputs = {setting("data", kAny)}, .result = kInt64},
          [](const Call& call) { return call.graph().constant(Tensor::scalar(call[0].size())); });
  ops.add("Range", since(11),
          {.inputs = {setting("start", kNumbers), setting("limit", like(0)), setting("delta", like(0))},
           .attributes = {{"stash_type", 1}}},
          counted_range);
  ops.add(
      "EyeLike", since(9),
      {.inputs = {setting("input", kAny)}, .attributes = {allowed("dtype", 0), {"k", 0}}, .result_attribute = "dtype"},
      [](const Call& call) {
        return cast(equal(diagonal_number(call[0]), static_cast<double>(call.integer("k"))),
                    call.has("dtype") ? call.dtype("dtype") : call[0].dtype());
      });
  ops.add("Trilu", since(14), {.inputs = {{"input", kAny}, optional_setting("k")}, .attributes = {{"upper", 1}}},
          triangle);
  ops.add("OneHot", since(9),
          {.inputs = {setting("indices", kNumbers), setting("depth", kNumbers), setting("values", kAny)},
           .attributes = {{"axis", -1}},
           .result = like(2)},
          one_hot);
}

}  // namespace intaglio
