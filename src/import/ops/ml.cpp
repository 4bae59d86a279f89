// The domain ai.onnx.ml, as scikit-learn's converter writes it. Where ONNX is vague, this follows ONNX Runtime.
#include <numbers>

#include "import/ops/families.h"
#include "import/ops/lookup.h"

namespace intaglio {
namespace {

constexpr TypeSet kOnlyFloat32 = one_of(DType::Float32);
constexpr TypeSet kFeatures = kIndices | one_of(DType::Float32, DType::Float64);

Since ml(std::int64_t version = 1) { return since(version, "ai.onnx.ml"); }

std::int64_t last_axis(Value x) {
  expect(x.rank() > 0, "the input is a scalar, so it has no features");
  return x.rank() - 1;
}

/// [examples, features]. A vector is one example.
Value as_rows(Value x) {
  if (last_axis(x) == 0) return with_axis(x, 0);
  return reshape(x, {x.shape()[0], element_count(between(x.shape(), 1, x.rank()))});
}

/// An attribute with a value for each feature of `x`, or one for all.
Value per_feature(const Call& call, std::string_view name, Value x) {
  const Tensor values = vector_attribute(call, name).cast(x.dtype());
  if (values.size() == 1) return call.graph().constant(values.reshape({}));
  expect(values.size() == x.shape()[last_axis(x)], "{} has {} values, but the input is {}", name, values.size(),
         x.shape());
  return call.graph().constant(values);
}

Value scaled_features(const Call& call) {
  Value x = is_float(call[0].dtype()) ? call[0] : cast(call[0], DType::Float32);
  if (call.has("offset")) x = x - per_feature(call, "offset", x);
  if (call.has("scale")) x = x * per_feature(call, "scale", x);
  return cast(x, DType::Float32);
}

Value normalized(const Call& call) {
  const Value x = cast(call[0], DType::Float32);
  const Ints axes{last_axis(x)};
  const std::string& kind = call.choice("norm", {"MAX", "L1", "L2"});
  const Value norm = kind == "MAX" ? reduce_max(x, axes) : p_norm(x, axes, kind == "L1" ? 1 : 2);
  return x / select(equal(norm, 0), 1, norm);
}

Value imputed(const Call& call) {
  const Value x = call[0];
  if (!is_float(x.dtype())) {
    const Value replaced = call.graph().constant(Tensor::scalar(call.integer("replaced_value_int64")));
    return select(equal(cast(x, DType::Int64), replaced), per_feature(call, "imputed_value_int64s", x), x);
  }
  const double replaced = call.real("replaced_value_float");
  return select(std::isnan(replaced) ? is_nan(x) : equal(x, replaced), per_feature(call, "imputed_value_floats", x), x);
}

Value binarized(const Call& call) {
  const Value x = call[0];
  return cast((is_float(x.dtype()) ? x : cast(x, DType::Float64)) > call.real("threshold"), x.dtype());
}

/// Each input is cut or filled up to its declared width.
Value vectorized(const Call& call) {
  const Ints& widths = call.ints("inputdimensions");
  expect(widths.empty() || widths.size() == call.operands().size(), "inputdimensions is {}, but there are {} inputs",
         widths, call.operands().size());
  Values parts;
  for (const Value input : call.operands()) {
    const Value rows = as_rows(cast(input, DType::Float32));
    const std::int64_t width = widths.empty() ? rows.shape()[1] : widths[parts.size()];
    expect(width >= 0, "inputdimensions is {}, but no width can be negative", widths);
    parts.push_back(pad_or_crop(rows, scalar_like(rows, 0), {0, 0}, {0, width - rows.shape()[1]}));
  }
  return concat(parts, 1);
}

Value extracted(const Call& call) {
  const Value x = last_axis(call[0]) == 0 ? as_rows(call[0]) : call[0];
  return take(x, checked_indices(reshape(call[1], {call[1].size()}), x.shape().back()), x.rank() - 1);
}

Value zipped(const Call& call) {
  const Tensor keys = one_vector_among(call, {"classlabels_strings", "classlabels_int64s"});
  const Value rows = as_rows(call[0]);
  expect(rows.shape()[1] == keys.size(), "it has {} labels, but the input is {}", keys.size(), call[0].shape());
  return maps(call.graph().constant(keys), rows);
}

// The encoders.

Value one_hot_encoded(const Call& call) {
  const Tensor categories = one_vector_among(call, {"cats_strings", "cats_int64s"});
  Value at = Vocabulary(categories).positions(is_float(call[0].dtype()) ? cast(call[0], DType::Int64) : call[0]);
  const auto count = static_cast<double>(categories.size());
  if (is_float(call[0].dtype())) at = select(is_nan(call[0]), count, at);
  if (!call.flag("zeros")) at = require(at, at < count, "the input has an unknown category, and zeros is 0");
  return cast(equal(with_axis(at, at.rank()), iota(call.graph(), DType::Int64, categories.shape(), 0)), DType::Float32);
}

/// What an encoder gives for an unknown key.
Tensor default_value(const Call& call, DType dtype) {
  if (call.has("default_tensor")) {
    const Tensor given = vector_attribute(call, "default_tensor");
    expect(given.type() == Type{dtype, {1}}, "default_tensor is {}, but it must be one {}", given.type(), dtype);
    return given;
  }
  if (dtype == DType::String) return Tensor::strings({1}, {call.string("default_string")});
  return (is_float(dtype) ? Tensor({1}, Reals{call.real("default_float")})
                          : Tensor({1}, Ints{call.integer("default_int64")}))
      .cast(dtype);
}

Value translated(const Call& call, const Tensor& keys, const Tensor& values) {
  expect(keys.size() == values.size(), "it has {} keys but {} values", keys.size(), values.size());
  Graph& graph = call.graph();
  const Value table = concat({graph.constant(values), graph.constant(default_value(call, values.dtype()))}, 0);
  return take(table, Vocabulary(keys).positions(call[0]), 0);
}

Value translated_either_way(const Call& call, const Tensor& strings, const Tensor& integers) {
  return call[0].dtype() == DType::String ? translated(call, strings, integers) : translated(call, integers, strings);
}

void add_encoders(OperatorRegistry& ops) {
  const std::vector<InputRule> labels{{"X", kStrings | kInt64}};
  const AttributeRule string{"default_string", "_Unused"};
  const AttributeRule integer{"default_int64", -1};
  ops.add("OneHotEncoder", ml(),
          {.inputs = {{"X", kFeatures | kStrings}},
           .attributes = {allowed("cats_strings", Names()), allowed("cats_int64s", Ints()), {"zeros", 1}},
           .result = kOnlyFloat32},
          one_hot_encoded);
  ops.add("CategoryMapper", ml(),
          {.inputs = labels,
           .attributes = {required("cats_strings", Names()), required("cats_int64s", Ints()), string, integer},
           .result = kUnknown},
          [](const Call& call) {
            return translated_either_way(call, vector_attribute(call, "cats_strings"),
                                         vector_attribute(call, "cats_int64s"));
          });
  ops.add("LabelEncoder", ml(),
          {.inputs = labels, .attributes = {{"classes_strings", Names()}, string, integer}, .result = kUnknown},
          [](const Call& call) {
            const Tensor classes = vector_attribute(call, "classes_strings");
            return translated_either_way(call, classes, {classes.shape(), range(classes.size())});
          });
  ops.add("LabelEncoder", ml(2),
          {.inputs = {{"X", kNumbers | kStrings}},
           .attributes = {allowed("keys_strings", Names()),
                          allowed("keys_int64s", Ints()),
                          allowed("keys_floats", Reals()),
                          allowed("keys_tensor", Tensor()),
                          allowed("values_strings", Names()),
                          allowed("values_int64s", Ints()),
                          allowed("values_floats", Reals()),
                          allowed("values_tensor", Tensor()),
                          string,
                          integer,
                          {"default_float", -0.0},
                          allowed("default_tensor", Tensor())},
           .result = kUnknown},
          [](const Call& call) {
            return translated(
                call, one_vector_among(call, {"keys_strings", "keys_int64s", "keys_floats", "keys_tensor"}),
                one_vector_among(call, {"values_strings", "values_int64s", "values_floats", "values_tensor"}));
          });
}

// The linear models. Their coefficients and intercepts have been moved from attributes to inputs, to be trained.

Value linear_scores(const Call& call, std::int64_t count) {
  const Value x = as_rows(cast(call[0], DType::Float32));
  expect(count > 0 && call[1].size() % count == 0 && call[1].size() / count == x.shape()[1],
         "its {} coefficients do not give {} scores for an input of shape {}", call[1].size(), count, call[0].shape());
  const Value scores = matmul(x, reshape(call[1], {count, x.shape()[1]}), "nf,kf->nk");
  if (!call[2] || call[2].size() == 0) return scores;
  expect(call[2].size() == count, "it has {} intercepts for {} scores", call[2].size(), count);
  return scores + call[2];
}

/// The normal quantile, by Winitzki's approximation of the inverse error function.
Value probit(Value p) {
  constexpr double kA = 0.147;
  const Value u = 2 * p - 1;
  const Value is_central = abs(u) < 0.01;  // where the formula cancels, and its root has no finite slope
  const Value outer = select(is_central, 0.5, u);
  const Value l = log((1 - outer) * (1 + outer));
  const Value v = 2 / (std::numbers::pi * kA) + l / 2;
  return select(is_central, u * std::sqrt(std::numbers::pi / 2), sign(outer) * sqrt(2 * (sqrt(v * v - l / kA) - v)));
}

const std::string& post_transform(const Call& call) {
  return call.choice("post_transform", {"NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"});
}

Value transformed(Value scores, std::string_view transform) {
  if (transform == "PROBIT") return probit(scores);
  if (transform == "NONE" || scores.shape()[1] == 1) return scores;
  if (transform == "LOGISTIC") return sigmoid(scores);
  if (transform == "SOFTMAX") return softmax(scores, 1);
  return softmax(select(abs(scores) <= 1e-7, std::numeric_limits<float>::lowest(), scores), 1);
}

Values classified(const Call& call) {
  const Tensor labels = one_vector_among(call, {"classlabels_strings", "classlabels_ints"});
  const std::string& transform = post_transform(call);
  const auto labelled = [&](Value winners) { return take(call.graph().constant(labels), without_axis(winners, 1), 0); };
  if (labels.size() == 2 && call[1].size() == as_rows(call[0]).shape()[1]) {  // one score decides between two classes
    const Value z = linear_scores(call, 1);
    const Value pair = concat({transform == "LOGISTIC" ? -z : 1 - z, z}, 1);
    return {labelled(cast(z > 0, DType::Int64)),
            transform.starts_with("SOFTMAX") ? pair : transformed(pair, transform)};
  }
  const Value scores = linear_scores(call, labels.size());
  return {labelled(index_of(scores, reduce_max(scores, {1}), 1)), transformed(scores, transform)};
}

void add_linear_models(OperatorRegistry& ops) {
  const std::vector<InputRule> inputs{
      {"X", kFeatures}, {"coefficients", kOnlyFloat32}, {"intercepts", kOnlyFloat32, Arity::Optional}};
  const AttributeRule transform{"post_transform", "NONE"};
  const std::string note = "The coefficients and intercepts are trained, and saved as attributes again.";
  ops.add(
      "LinearRegressor", ml(),
      {.inputs = inputs, .attributes = {{"targets", 1}, transform}, .result = kOnlyFloat32, .note = note},
      [](const Call& call) { return transformed(linear_scores(call, call.integer("targets")), post_transform(call)); });
  ops.add("LinearClassifier", ml(),
          {.inputs = inputs,
           .attributes = {allowed("classlabels_strings", Names()),
                          allowed("classlabels_ints", Ints()),
                          {"multi_class", 0},
                          transform},
           .outputs = 2,
           .result = kUnknown,
           .note = note},
          classified);
}

}  // namespace

void add_ml(OperatorRegistry& ops) {
  const std::vector<InputRule> features{{"X", kFeatures}};
  ops.add("Scaler", ml(),
          {.inputs = features,
           .attributes = {allowed("offset", Reals()), allowed("scale", Reals())},
           .result = kOnlyFloat32},
          scaled_features);
  ops.add("Normalizer", ml(), {.inputs = features, .attributes = {{"norm", "MAX"}}, .result = kOnlyFloat32},
          normalized);
  ops.add("Imputer", ml(),
          {.inputs = features,
           .attributes = {allowed("imputed_value_floats", Reals()),
                          allowed("imputed_value_int64s", Ints()),
                          {"replaced_value_float", 0.0},
                          {"replaced_value_int64", 0}}},
          imputed);
  ops.add("Binarizer", ml(), {.inputs = features, .attributes = {{"threshold", 0.0}}}, binarized);
  ops.add("FeatureVectorizer", ml(),
          {.inputs = {{"X", kFeatures, Arity::Variadic}},
           .attributes = {{"inputdimensions", Ints()}},
           .result = kOnlyFloat32},
          vectorized);
  ops.add("ArrayFeatureExtractor", ml(), {.inputs = {{"X", kFeatures | kStrings}, setting("Y")}}, extracted);
  ops.add("ZipMap", ml(),
          {.inputs = {{"X", kOnlyFloat32}},
           .attributes = {allowed("classlabels_strings", Names()), allowed("classlabels_int64s", Ints())},
           .result = one_of(DType::Maps)},
          zipped);
  add_encoders(ops);
  add_linear_models(ops);

  for (const char* name : {"TreeEnsemble", "TreeEnsembleClassifier", "TreeEnsembleRegressor"}) {
    ops.refuse(name, ml(), "trees have nothing that a gradient can train");
  }
  for (const char* name : {"SVMClassifier", "SVMRegressor"}) {
    ops.refuse(name, ml(), "support vector machines are not trained by gradients");
  }
  for (const char* name : {"CastMap", "DictVectorizer"}) ops.refuse(name, ml(), "a map cannot be an input");
}

}  // namespace intaglio
