#include "transforms/numerics.h"

#include <cmath>

#include "ir/op.h"
#include "transforms/autodiff.h"

namespace intaglio {
namespace {

bool has_reals(Value x) { return is_float(x.dtype()) && x.size() > 0; }

/// A bool scalar. Masks are fed and stored as -inf, so only that sign counts in what comes from outside the graph.
Value holds_infinity(Value x) {
  const Value size = x.is(op::Input) || x.is(op::State) ? -widen(x) : abs(widen(x));
  return equal(reshape(reduce_max(size, range(x.rank())), {}), INFINITY);
}

/// Copies a graph, with a check on each value that one ONNX node hands to another. What an operator does inside is
/// its own affair, and an infinity that it was given, as in a mask, is none of its making.
class FiniteChecks {
 public:
  FiniteChecks(Graph source, std::string message) : source_(std::move(source)), message_(std::move(message)) {
    source_.tidy();
    twins_.resize(source_.value_count());
    excuses_.resize(source_.value_count());
    is_handed_on_.resize(source_.value_count());
    for (const auto& node : source_.nodes()) {
      for (const Value input : node->inputs) {
        if (node->is(op::Barrier) || input.node().origin != node->origin) is_handed_on_[input.id()] = true;
      }
    }
    for (const Value* root : source_.roots()) is_handed_on_[root->id()] = true;
  }

  Graph run() && {
    for (const auto& node : source_.nodes()) copy(*node);
    target_.origin = nullptr;
    for (const auto& [name, value] : source_.outputs) target_.outputs.push_back({name, twins_[value.id()]});
    for (const auto& [name, value] : source_.updates) target_.updates.push_back({name, twins_[value.id()]});
    target_.tidy();
    return std::move(target_);
  }

 private:
  void copy(const Node& node) {
    target_.origin = node.origin;
    Values inputs;
    Value excuse;
    for (const Value input : node.inputs) {
      inputs.push_back(twins_[input.id()]);
      const Value given = excuses_[input.id()];
      if (given && !given.same(excuse)) excuse = excuse ? excuse | given : given;
    }
    Attributes attributes = node.attributes;
    const bool has_body = node.is(op::Loop) || node.is(op::CountTrips);
    if (has_body) {
      attributes.set("body", std::make_shared<const Graph>(FiniteChecks(attributes.graph("body"), message_).run()));
    }
    const bool makes_values = !inputs.empty() && !has_body && !node.is(op::Barrier) && !node.is(op::Require);
    for (Value twin : target_.add(*node.op, std::move(inputs), std::move(attributes)).results()) {
      const int id = node.result(twin.index()).id();
      excuses_[id] = excuse;
      if (has_reals(twin) && (is_handed_on_[id] || node.inputs.empty())) {
        if (makes_values && node.origin) twin = checked(twin, excuse);
        excuses_[id] = holds_infinity(twin);
      }
      twins_[id] = twin;
    }
  }

  Value checked(Value x, Value excuse) const {
    const Value wide = widen(x);
    const Value is_finite = abs(wide) < INFINITY;
    return require(x, excuse ? is_finite | (excuse & equal(wide, wide)) : is_finite, message_);
  }

  Graph source_, target_;
  std::string message_;
  // By the id of a value of the source.
  Values twins_;
  /// Whether there is an infinity in the value or, within an ONNX node, in what it is made from.
  Values excuses_;
  std::vector<bool> is_handed_on_;
};

}  // namespace

Graph with_numerics(Graph graph, const Numerics& numerics) {
  graph = with_precision(std::move(graph), numerics.precision);
  if (!numerics.check_finite) return graph;
  graph = FiniteChecks(std::move(graph), "check_finite found {} in its result").run();
  const bool has_gradient = std::ranges::any_of(graph.nodes(), [](const auto& node) { return node->is(op::Gradient); });
  if (has_gradient && !numerics.gradients_may_overflow) {
    graph = FiniteChecks(differentiate(std::move(graph)), "check_finite found {} in its gradient").run();
  }
  for (auto& [name, next] : graph.updates) {
    if (!has_reals(next)) continue;
    next = require(next, abs(widen(next)) < INFINITY, "check_finite found {} in the next value of " + quote(name));
  }
  return graph;
}

}  // namespace intaglio
