#include <algorithm>

#include "base/layout.h"
#include "base/random.h"
#include "base/text.h"
#include "intaglio/builder.h"
#include "intaglio/tuning.h"
#include "model/values.h"
#include "train/linear.h"
#include "train/surgery.h"

namespace intaglio {
namespace {

/// Sequences have their features last, and images second, unless the shape says otherwise.
std::int64_t feature_axis(const Dimensions& shape, std::optional<std::int64_t> given) {
  const auto rank = std::ssize(shape);
  if (given && (*given == 0 || *given <= -rank || *given >= rank)) {
    fail<OptionError>("axis: {} is not an axis of {} after the batch", *given, proto::to_text(shape));
  }
  if (given) return (*given + rank) % rank;
  const auto is_fixed = [&](std::int64_t axis) { return std::holds_alternative<std::int64_t>(shape[axis]); };
  if (is_fixed(1) != is_fixed(rank - 1)) return is_fixed(1) ? 1 : rank - 1;
  return rank <= 3 || (shape[1] == shape[2] && shape[2] != shape.back()) ? rank - 1 : 1;
}

/// From [batch, positions, features] to [batch, features], with operators whose form is the same in most opsets.
class Pooling {
 public:
  using Value = Builder::Value;

  Pooling(Builder& builder, DType dtype, std::int64_t opset) : b_(builder), dtype_(dtype), opset_(opset) {}

  Value reshaped(const Value& x, const Ints& shape) {
    return b_.op("Reshape", {x, b_.constant(Tensor({std::ssize(shape)}, shape))});
  }

  Value over_all(const Value& x, const std::string& how) {
    if (how == "first" || how == "last") {
      return b_.op("Gather", {x, b_.constant(Tensor::scalar<std::int64_t>(how == "first" ? 0 : -1))}, {{"axis", 1}});
    }
    const std::string type = how == "mean" ? "ReduceMean" : "ReduceMax";
    if (opset_ < 18) return b_.op(type, {x}, {{"axes", Ints{1}}, {"keepdims", 0}});
    return b_.op(type, {x, b_.constant(Tensor({1}, Ints{1}))}, {{"keepdims", 0}});
  }

  Value over_kept(const Value& x, const std::string& how, const Value& mask) {
    if (const int least = how == "mean" || how == "max" ? 8 : 11; opset_ < least) {
      fail<OptionError>("mask: pooling by {} needs opset {}, and the model is at {}", quote(how), least, opset_);
    }
    const Value kept = reshaped(as(as(mask, DType::Bool), DType::Float32), {0, 1, -1});
    if (how == "max") {
      const double far = dtype_ == DType::Float16 ? 3e4 : 1e9;
      return over_all(x + as((flipped(kept) - 1) * far, dtype_), how);
    }
    const Value count = b_.op("Max", {b_.op("MatMul", {kept, flipped(kept)}), kept.scalar(1)});
    const auto only = [&](const Value& place) {
      const Value places = b_.op("CumSum", {kept, b_.constant(Tensor::scalar<std::int64_t>(2))});
      return kept * as(b_.op("Equal", {places, place}), DType::Float32);
    };
    const Value shares = how == "mean" ? kept / count : only(how == "first" ? kept.scalar(1) : count);
    return b_.op("Flatten", {b_.op("MatMul", {as(shares, dtype_), x})});
  }

 private:
  Value flipped(const Value& x) { return b_.op("Transpose", {x}, {{"perm", Ints{0, 2, 1}}}); }
  Value as(const Value& x, DType dtype) {
    return x.dtype() == dtype ? x : b_.op("Cast", {x}, {{"to", static_cast<std::int64_t>(dtype)}});
  }

  Builder& b_;
  DType dtype_;
  std::int64_t opset_;
};

void check_head_options(proto::Model& model, const AddHeadOptions& options) {
  const Names pools{"mean", "max", "first", "last", "none"};
  if (!contains(pools, options.pool)) {
    fail<OptionError>("pool: there is no {}. {}", quote(options.pool), suggestion(options.pool, pools));
  }
  const Wiring wiring(model);
  wiring.at("on", options.on);
  if (!options.mask.empty()) wiring.at("mask", options.mask);
  if (wiring.find(options.output)) {
    fail<OptionError>("the model has a tensor {} already. Choose another name with output=, or cut the model first.",
                      quote(options.output));
  }
}

}  // namespace

Model add_head(const Model& model, const AddHeadOptions& options) {
  proto::Model content = model.content();
  AddHeadOptions head = options;
  if (head.on.empty() && !content.graph.outputs.empty()) head.on = content.graph.outputs[0].name;
  if (head.pool == "cls") head.pool = "first";
  check_head_options(content, head);

  const ValueInfo features = describe_tensor(content, head.on);
  Dimensions shape = features.shape.value_or(Dimensions());
  const std::int64_t rank = std::ssize(shape);
  const std::int64_t axis = rank < 2 ? 0 : feature_axis(shape, head.axis);
  if (rank < 2 || !std::holds_alternative<std::int64_t>(shape[axis]) || !is_float(features.dtype)) {
    fail<OptionError>("on: a head needs a batch of floats with a known number of features, but {} is {} {}",
                      quote(head.on), features.dtype, features.shape ? proto::to_text(shape) : "of unknown shape");
  }
  const std::int64_t width = std::get<std::int64_t>(shape[axis]);
  check_classes(head.num_classes, width);

  Builder b(model);
  const std::int64_t opset = proto::opset_version(content, "");
  Builder::Value x = b.value(head.on);
  if (axis != rank - 1) {
    x = b.op("Transpose", {x}, {{"perm", concatenated(range(axis), range(axis + 1, rank), {axis})}});
  }
  shape.erase(shape.begin() + axis);
  if (rank > 2 && options.pool != "none") {
    Pooling pooling(b, features.dtype, opset);
    if (rank > 3) x = pooling.reshaped(x, {0, -1, width});
    x = options.mask.empty() ? pooling.over_all(x, options.pool)
                             : pooling.over_kept(x, options.pool, b.value(options.mask));
    shape.resize(1);
  }
  shape.emplace_back(options.num_classes);

  const std::unordered_set<std::string> taken = Wiring(content).names();
  std::string stem = "head";
  for (int i = 2; taken.contains(stem + ".weight") || taken.contains(stem + ".bias"); ++i) stem = text("head{}", i);
  const Tensor weight =
      initial_weights({features.dtype, {width, options.num_classes}}, width, random_bits(options.seed, 0));
  const Builder::Value product = b.op("MatMul", {x, b.weight(stem + ".weight", weight)});
  const Builder::Value bias = b.weight(stem + ".bias", Tensor::zeros({features.dtype, {options.num_classes}}));
  b.op("Add", {product, bias}, opset < 7 ? Attributes{{"broadcast", 1}} : Attributes());

  // The shape is known, so the result becomes an output here, where the Builder would infer it again.
  content = b.build().content();
  content.graph.nodes.back().outputs = {options.output};
  content.graph.outputs.push_back(proto::encode(ValueInfo{options.output, features.dtype, shape}));
  for (const std::string& name : {stem + ".weight", stem + ".bias"}) mark_new(content, name, name);
  return Model(std::move(content), model.source());
}

}  // namespace intaglio
