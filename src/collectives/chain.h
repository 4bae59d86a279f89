#pragma once

#include "collectives/ops.h"

namespace intaglio::collectives {

/// Which of a tensor's elements each process has, in row-major order: process p has those from `[p]` up to `[p + 1]`.
using Bounds = Ints;
/// All of them for one process.
Bounds held_by(int process, std::int64_t size, int count);

/// Adds collectives to a graph, in the order of its calls.
class Chain {
 public:
  /// A tensor on its way between this process and another. One that arrives needs only its type.
  struct Message {
    int process = 0;
    Type type;
    Value value;
  };

  explicit Chain(Graph& graph) : token(graph.full({DType::Float64, {}}, 0)) {}

  /// Small tensors, each summed over the processes. They travel together, as float64. It is differentiable.
  Values sum(const Values& parts);
  Values start_reduce(const Values& parts, const std::vector<Bounds>& bounds, bool everywhere);
  Values finish_reduce(const Values& started);
  /// The same tensors, which are whole in memory at this link. No other process takes part.
  Values store(const Values& values) { return finish_reduce(values); }
  Values gather(const Values& shares, const Types& wholes, const std::vector<Bounds>& bounds);
  /// `what` is the same in all processes if their messages match.
  Values exchange(const std::vector<Message>& sent, const std::vector<Message>& received, const std::string& what);
  /// Only the first call counts.
  void commit();

  /// The last link. Unless a root of the graph needs it, collectives are dead code.
  Value token;

 private:
  Values link(const Op& op, Values operands, Attributes attributes = {});

  bool has_committed_ = false;
};

}  // namespace intaglio::collectives
