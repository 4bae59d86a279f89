// The table from each primitive that is left after lowering to its standard operator.
#include "export/writer.h"

#include <algorithm>
#include <functional>
#include <unordered_map>

#include "ir/evaluate.h"
#include "ir/fused.h"
#include "ir/loop.h"
#include "model/values.h"

namespace intaglio {
namespace {

std::string_view operator_for(const Node& node) {
  // clang-format off
  static const std::unordered_map<const Op*, std::string_view> operators{
      {&op::Cast, "Cast"}, {&op::Neg, "Neg"}, {&op::Abs, "Abs"}, {&op::Sign, "Sign"}, {&op::Floor, "Floor"},
      {&op::Ceil, "Ceil"}, {&op::Round, "Round"}, {&op::Relu, "Relu"}, {&op::Sqrt, "Sqrt"}, {&op::Exp, "Exp"},
      {&op::Log, "Log"}, {&op::Tanh, "Tanh"}, {&op::Sigmoid, "Sigmoid"}, {&op::Erf, "Erf"}, {&op::Sin, "Sin"},
      {&op::Cos, "Cos"}, {&op::Tan, "Tan"}, {&op::Asin, "Asin"}, {&op::Acos, "Acos"}, {&op::Atan, "Atan"},
      {&op::Asinh, "Asinh"}, {&op::Acosh, "Acosh"}, {&op::Atanh, "Atanh"},
      {&op::Add, "Add"}, {&op::Sub, "Sub"}, {&op::Mul, "Mul"}, {&op::Div, "Div"}, {&op::Pow, "Pow"},
      {&op::Max, "Max"}, {&op::Min, "Min"}, {&op::AtLeast, "Max"}, {&op::AtMost, "Min"},
      {&op::BitAnd, "BitwiseAnd"}, {&op::BitOr, "BitwiseOr"}, {&op::BitXor, "BitwiseXor"},
      {&op::Equal, "Equal"}, {&op::Less, "Less"}, {&op::LessEqual, "LessOrEqual"}, {&op::Select, "Where"},
      {&op::Reshape, "Reshape"}, {&op::Transpose, "Transpose"}, {&op::Slice, "Slice"}, {&op::Pad, "Pad"},
      {&op::Concat, "Concat"},
      {&op::ReduceSum, "ReduceSum"}, {&op::ReduceMax, "ReduceMax"}, {&op::ReduceMin, "ReduceMin"}};
  // clang-format on
  if (node.is(op::Standard)) return operator_of(node.result());
  const auto found = operators.find(node.op);
  expect(found != operators.end(), "{} has no standard form", node.op->name);
  constexpr std::string_view kBitwise = "Bitwise";
  const bool is_logical = node.type().dtype == DType::Bool && found->second.starts_with(kBitwise);
  return found->second.substr(is_logical ? kBitwise.size() : 0);
}

class Writer {
 public:
  /// Gives an input or a piece of state.
  using Source = std::function<Written(const Node&, Emitter&)>;

  Writer(const Graph& graph, ExportScope& scope, proto::Graph& target, Source source)
      : graph_(graph), scope_(scope), target_(target), out_(scope, target), source_(std::move(source)) {}

  /// Gives the outputs these names.
  void write(const Names& names) {
    for (const auto& node : graph_.nodes()) {
      for (const Value input : node->inputs) is_read_[input.id()] = true;
    }
    for (std::size_t i = 0; i < names.size(); ++i) {
      const int id = graph_.outputs[i].value.id();
      is_read_[id] = true;
      if (wanted_names_[id].empty()) wanted_names_[id] = names[i];
    }
    for (const auto& node : graph_.nodes()) {
      if (node->is(op::Loop)) write_loop(*node);
      if (!node->is(op::Loop) && !is_written_on_demand(*node)) write_node(*node);
    }
    std::unordered_set<std::string> given;
    for (std::size_t i = 0; i < names.size(); ++i) {
      const Written x = whole(graph_.outputs[i].value);
      if (x.name != names[i] && given.insert(names[i]).second) {
        out_.emit_several("Identity", {x}, {{names[i], x.dtype}});
      }
    }
  }

 private:
  /// Element-wise operators broadcast by themselves, so many of these are never needed whole.
  static bool is_written_on_demand(const Node& node) {
    return node.op->kind == Kind::Source || node.is(op::Full) || node.is(op::Broadcast);
  }

  Written result_for(Value value) const { return {wanted_names_[value.id()], value.dtype()}; }

  Written whole(Value value) {
    constexpr std::int64_t kMostListed = 32;
    if (!written_[value.id()].name.empty()) return written_[value.id()];
    const Node& node = value.node();
    Written& written = written_[value.id()];
    if (node.is(op::Constant) || (node.is(op::Full) && value.size() <= kMostListed)) {
      return written = out_.constant(evaluate(node, {})[0]);
    }
    if (node.op->kind == Kind::Source) return written = source_(node, out_);
    return written = out_.emit_several("Expand", {compact(value), out_.ints(value.shape())}, {result_for(value)})[0];
  }

  static Shape compact_shape(Value value) {
    return value.is(op::Full) ? Shape() : (value.is(op::Broadcast) ? value.node()[0] : value).shape();
  }

  /// The least tensor that broadcasts to the value.
  Written compact(Value value) {
    if (value.is(op::Full)) return out_.constant(scalar_of(value.dtype(), value.node().attributes.real("value")));
    return whole(value.is(op::Broadcast) ? value.node()[0] : value);
  }

  std::vector<Written> operands_of(const Node& node) {
    const bool broadcasts = node.op->kind == Kind::Elementwise || operator_of(node.result()) == "BitShift";
    Shape reached;
    for (const Value x : broadcasts ? node.inputs : Values()) reached = broadcast_shapes(reached, compact_shape(x));
    std::vector<Written> operands;
    for (const Value x : node.inputs) {
      const bool is_compact = broadcasts && (reached == node.type().shape || !operands.empty());
      operands.push_back(is_compact ? compact(x) : whole(x));
    }
    return operands;
  }

  void add_slice_operands(const Node& node, std::vector<Written>& operands) {
    const Ints& starts = node.attributes.ints("starts");
    const Ints& steps = node.attributes.ints("steps");
    Ints axes;
    Ints ends;
    for (std::int64_t axis = 0; axis < node[0].rank(); ++axis) {
      const std::int64_t size = node.type().shape[axis];
      if (size == node[0].shape()[axis] && steps[axis] == 1) continue;
      const std::int64_t end = starts[axis] + ((size - 1) * steps[axis]) + (steps[axis] > 0 ? 1 : -1);
      axes.push_back(axis);
      ends.push_back(end < 0 ? -node[0].shape()[axis] - 1 : end);
    }
    for (const Ints& list : {permuted(starts, axes), ends, axes, permuted(steps, axes)}) {
      operands.push_back(out_.ints(list));
    }
  }

  void write_node(const Node& node) {
    const Attributes& own = node.attributes;
    std::vector<Written> operands = operands_of(node);
    Attributes attributes;
    if (node.is(op::Standard)) {
      attributes = standard_attributes(node);
    } else if (node.is(op::Reshape)) {
      operands.push_back(out_.ints(node.type().shape));
    } else if (node.is(op::Transpose)) {
      attributes.set("perm", own.ints("order"));
    } else if (node.is(op::Concat)) {
      attributes.set("axis", own.integer("axis"));
    } else if (node.is(op::Slice)) {
      add_slice_operands(node, operands);
    } else if (node.is(op::Pad)) {
      operands.insert(operands.begin() + 1, out_.ints(concatenated(own.ints("before"), own.ints("after"))));
    } else if (node.op->kind == Kind::Reduction && (node.is(op::ReduceSum) || scope_.opset.version() >= 18)) {
      operands.push_back(out_.ints(own.ints("axes")));
    } else if (node.op->kind == Kind::Reduction) {
      attributes.set("axes", own.ints("axes"));
    }
    const std::string_view name = operator_for(node);
    std::vector<Written> results;
    for (const Value result : node.results()) results.push_back(result_for(result));
    // It is much faster without its indices.
    if (name == "MaxPool" && !is_read_[node.result(1).id()]) results.pop_back();
    std::ranges::move(out_.emit_several(name, operands, results, attributes), written_.begin() + node.first_value_id);
  }

  Written number(std::int64_t value) { return out_.constant(Tensor::scalar(value)); }

  /// The body reads the stacks and the shared values from outside.
  proto::Graph body_of(const Node& node, const std::vector<Written>& operands) {
    const LoopParts loop(node);
    proto::Graph body;
    body.name = scope_.fresh("body");
    const auto add = [&](std::vector<proto::ValueInfo>& list, std::string_view stem, const Type& type) {
      return Written{list.emplace_back(declared(scope_.fresh(stem), type)).name, type.dtype};
    };
    Written index = add(body.inputs, "trip", {DType::Int64, {}});
    const Written goes_on = add(body.inputs, "goes_on", {DType::Bool, {}});
    body.nodes.push_back(proto::identity_node(goes_on.name, add(body.outputs, "goes_on", {DType::Bool, {}}).name));
    std::vector<Written> inputs = operands;
    for (std::size_t i = 0; i < loop.carried; ++i) inputs[i] = add(body.inputs, "carried", node[i].type());
    if (loop.reverse) {
      index = Emitter(scope_, body).emit("Sub", {out_.emit("Sub", {operands.back(), number(1)}), index});
    }
    Names results;
    for (const Graph::Output& output : loop.body.outputs) {
      results.push_back(add(body.outputs, "result", output.value.type()).name);
    }
    Writer(loop.body, scope_, body, [&](const Node& input, Emitter& inside) {
      const std::size_t i = LoopParts::operand_of(input);
      return loop.is_stacked(i) ? inside.emit("Gather", {inputs[i], index}) : inputs[i];
    }).write(results);
    return body;
  }

  void write_loop(const Node& node) {
    const LoopParts loop(node);
    const bool is_counted = loop.is_counted(node);
    std::vector<Written> operands;
    for (const Value x : node.inputs) operands.push_back(whole(x));
    Written& count = operands.back();
    if (is_counted) count = out_.emit("Clip", {count, number(0), number(loop.trips)});

    proto::Attribute body{.name = "body", .g = {body_of(node, operands)}, .kind = proto::Attribute::kGraph};
    std::vector<Written> inputs{count, out_.constant(Tensor::scalar(true))};
    std::copy_n(operands.begin(), loop.carried, std::back_inserter(inputs));
    std::vector<Written> results;
    for (const Type& type : node.types) results.push_back({"", type.dtype});
    results = out_.emit_several("Loop", inputs, results);
    target_.nodes.back().attributes.push_back(std::move(body));

    for (std::size_t i = loop.carried; i < results.size(); ++i) {
      Written& stack = results[i];
      const auto sliced = [&](std::int64_t start, std::int64_t end, std::int64_t step) {
        return out_.emit("Slice", {stack, out_.ints({start}), out_.ints({end}), out_.ints({0}), out_.ints({step})});
      };
      if (loop.reverse) stack = sliced(-1, -loop.trips - 1, -1);
      if (!is_counted) continue;
      const Written zeros =
          out_.emit("Expand", {out_.constant(scalar_of(stack.dtype, 0)), out_.ints(node.types[i].shape)});
      stack = out_.emit("Concat", {stack, zeros}, {{"axis", 0}});
      stack = sliced(0, loop.trips, 1);
    }
    std::ranges::move(results, written_.begin() + node.first_value_id);
  }

  const Graph& graph_;
  ExportScope& scope_;
  proto::Graph& target_;
  Emitter out_;
  Source source_;
  // By the id of a value.
  std::vector<Written> written_ = std::vector<Written>(graph_.value_count());
  Names wanted_names_ = Names(written_.size());
  std::vector<bool> is_read_ = std::vector<bool>(written_.size());
};

}  // namespace

void write_nodes(const Graph& graph, ExportScope& scope, proto::Graph& target) {
  Names names;
  for (const Graph::Output& output : graph.outputs) names.push_back(output.name);
  Writer(graph, scope, target, [](const Node& source, Emitter&) {
    return Written{source.attributes.string("name"), source.type().dtype};
  }).write(names);
}

}  // namespace intaglio
