// The gradient of a loop is a loop the other way round. Each of its trips pulls the gradients back through the body,
// with the values that the forward loop stacked; the rest it computes again.
#include <unordered_map>

#include "ir/loop.h"
#include "ir/matmul.h"
#include "ir/op.h"
#include "transforms/pull_back.h"

namespace intaglio {
namespace {

/// The gradient of a value that all trips share is a sum over the trips. Adding each trip's term to a total would cost
/// a pass over that value for every trip. So the trips only stack what the term is made of, and one product or scatter
/// after the loop takes in all of them.
class SumOverTrips {
 public:
  using Finish = std::function<Value(const Values& stacks)>;

  SumOverTrips(std::int64_t trips, Values& stacked) : trips_(trips), stacked_(stacked) {}

  /// How to get the sum of `term` from the loop's stacked results, or nothing if that would not pay.
  Finish plan(Value term, int depth = 0) {
    constexpr int kDeepest = 12;
    const Node& node = term.node();
    if (depth > kDeepest) return nullptr;
    if (node.is(op::MatMul)) return plan_product(node);
    if (node.is(op::Scatter) && node.attributes.string("combine") == "add" && uniform_value(node[0]) == 0) {
      return plan_scatter(node);
    }
    const bool is_linear = node.op->kind == Kind::View || node.is(op::Neg) || node.is(op::Cast) || node.is(op::Copy) ||
                           (node.is(op::Pad) && uniform_value(node[1]) == 0);
    const bool is_sum = node.is(op::Add);
    if ((!is_linear && !is_sum) || !is_float(node[0].dtype())) return nullptr;
    const Finish first = plan(node[0], depth + 1);
    const Finish second = is_sum && first ? plan(node[1], depth + 1) : nullptr;
    if (!first || (is_sum && !second)) return nullptr;
    return [&node, first, second](const Values& stacks) {
      Values inputs{first(stacks)};
      if (node.inputs.size() == 2) inputs.push_back(second ? second(stacks) : scalar_like(inputs[0], 0));
      return apply(*node.op, std::move(inputs), node.attributes);
    };
  }

 private:
  std::size_t stack(Value value) {
    stacked_.push_back(value);
    return stacked_.size() - 1;
  }

  Finish plan_product(const Node& node) {
    Equation equation = Equation::parse(node.attributes.string("equation"));
    char trip = 'a';
    while (contains(equation.to_text(), trip)) ++trip;
    // A stack of copies of a shared matrix would be far larger than the sum.
    if (node[0].size() + node[1].size() > 2 * node.result().size()) return nullptr;
    equation.a.insert(0, 1, trip);
    equation.b.insert(0, 1, trip);
    const std::size_t a = stack(node[0]);
    const std::size_t b = stack(node[1]);
    return [=](const Values& stacks) { return matmul(stacks[a], stacks[b], equation.to_text()); };
  }

  Finish plan_scatter(const Node& node) {
    const std::size_t indices = stack(node[1]);
    const std::size_t updates = stack(node[2]);
    const Shape& shape = node[2].shape();
    return [=, &node, picks = element_count({trips_, shape[1]})](const Values& stacks) {
      return scatter(full_like(node.result(), 0), reshape(move_axis(stacks[indices], 0, 1), {shape[0], picks}),
                     reshape(move_axis(stacks[updates], 0, 1), {shape[0], picks, shape[2]}), "add");
    };
  }

  std::int64_t trips_;
  Values& stacked_;
};

class BackwardLoop {
 public:
  BackwardLoop(const Node& node, const Values& gradients, const std::vector<bool>& wanted)
      : node_(node), loop_(node), gradients_(gradients), shares_(node.inputs.size()) {
    std::vector<bool> seeded(gradients.size());
    for (std::size_t i = 0; i < seeded.size(); ++i) seeded[i] = static_cast<bool>(gradients[i]);
    const std::vector<bool> reached = loop_.close_over(seeded, node.inputs.size());
    for (std::size_t i = 0; i < reached.size(); ++i) {
      if (reached[i] && is_float(node[i].dtype()) && (i < loop_.carried || wanted[i])) active_.push_back(i);
    }
  }

  Values build() && {
    // It carries the gradients of the carried values, and the totals of the shared ones.
    Trip start;
    for (const std::size_t i : active_) {
      if (i < loop_.carried) start.carried.push_back(gradients_[i] ? gradients_[i] : full_like(node_[i], 0));
      if (i >= loop_.carried + loop_.stacked) start.carried.push_back(full_like(widen(node_[i]), 0));
    }
    for (std::size_t i = 0; i < loop_.stacked; ++i) start.stacked.push_back(node_[loop_.carried + i]);
    for (std::size_t i = loop_.carried; i < gradients_.size(); ++i) {
      start.stacked.push_back(node_.result(static_cast<int>(i)));
      if (gradients_[i]) start.stacked.push_back(gradients_[i]);
    }
    const Trip end = scan(*node_.graph, start,
                          {loop_.trips, !loop_.reverse, loop_.is_counted(node_) ? node_.inputs.back() : Value()},
                          [&](const Trip& in) { return trip(in); });
    node_.graph->origin = node_.origin;
    for (const auto& [operand, finish] : finishes_) shares_[operand] = cast(finish(end), node_[operand].dtype());
    return std::move(shares_);
  }

 private:
  Trip trip(const Trip& in) {
    Graph& graph = *node_.graph;
    const auto first_node = static_cast<int>(graph.nodes().size());
    Values operands = node_.inputs;
    Values outputs;
    Values saved(gradients_.size());
    Values seeds(gradients_.size());
    std::fill_n(operands.begin(), loop_.carried, Value());
    std::copy_n(in.stacked.begin(), loop_.stacked, operands.begin() + static_cast<std::ptrdiff_t>(loop_.carried));
    auto next = in.stacked.begin() + static_cast<std::ptrdiff_t>(loop_.stacked);
    for (const Graph::Output& output : loop_.body.outputs) outputs.push_back(output.value);
    for (std::size_t i = loop_.carried; i < outputs.size(); ++i) {
      saved[i] = *next++;
      if (gradients_[i]) seeds[i] = *next++;
      if (outputs[i].is(op::Input) && !operands[LoopParts::operand_of(outputs[i].node())]) {
        operands[LoopParts::operand_of(outputs[i].node())] = saved[i];
      }
    }
    Values wrt;
    auto carried = in.carried.begin();
    for (const std::size_t i : active_) {
      expect(static_cast<bool>(operands[i]), "a loop that does not stack what it carries has no gradient");
      wrt.push_back(operands[i] = barrier(operands[i]));
      if (i < loop_.carried) seeds[i] = *carried++;
    }

    const Values results = copy_into(graph, outputs, [&](Value value) {
      return value.is(op::Input) ? operands[LoopParts::operand_of(value.node())] : Value();
    });
    const Values shares = pull_back(results, seeds, wrt, first_node);
    read_saved_values(first_node, results, saved);
    return hand_on(in, shares, wrt);
  }

  /// Lets the new nodes read what the forward loop stacked, where they would compute it again.
  void read_saved_values(int first_node, const Values& results, const Values& saved) const {
    std::unordered_map<int, Value> stand_ins;
    for (std::size_t i = loop_.carried; i < results.size(); ++i) {
      if (!loop_.body.outputs[i].value.node().inputs.empty()) stand_ins[results[i].id()] = saved[i];
    }
    const auto& nodes = node_.graph->nodes();
    for (auto node = nodes.begin() + first_node; node != nodes.end(); ++node) {
      for (Value& input : (*node)->inputs) {
        if (const auto found = stand_ins.find(input.id()); found != stand_ins.end()) input = found->second;
      }
    }
  }

  Trip hand_on(const Trip& in, const Values& shares, const Values& wrt) {
    Trip out;
    SumOverTrips sums(loop_.trips, out.stacked);
    for (std::size_t k = 0; k < active_.size(); ++k) {
      const std::size_t i = active_[k];
      const Value share = shares[k] ? shares[k] : full_like(wrt[k], 0);
      if (loop_.is_stacked(i)) {
        finishes_.emplace_back(i, [at = out.stacked.size()](const Trip& end) { return end.stacked[at]; });
        out.stacked.push_back(share);
        continue;
      }
      const std::size_t at = out.carried.size();
      if (const SumOverTrips::Finish finish = i < loop_.carried ? nullptr : sums.plan(share)) {
        finishes_.emplace_back(i, [finish](const Trip& end) { return finish(end.stacked); });
        out.carried.push_back(in.carried[at]);
      } else {
        finishes_.emplace_back(i, [at](const Trip& end) { return end.carried[at]; });
        out.carried.push_back(i < loop_.carried ? share : in.carried[at] + widen(share));
      }
    }
    return out;
  }

  const Node& node_;
  LoopParts loop_;
  const Values& gradients_;
  /// The operands that get a gradient.
  std::vector<std::size_t> active_;
  std::vector<std::pair<std::size_t, std::function<Value(const Trip&)>>> finishes_;
  Values shares_;
};

}  // namespace

Values pull_back_loop(const Node& node, const Values& gradients, const std::vector<bool>& wanted) {
  return BackwardLoop(node, gradients, wanted).build();
}

}  // namespace intaglio
