#pragma once

#include "intaglio/extend/control.h"

namespace intaglio {

/// The parts of a `loop` or a `count_trips`.
///
/// Its operands are the carried values, the stacked ones, those that every trip shares, and last the count. An input of
/// the body is named by the number of its operand. The body's outputs, like a loop's results, are the carried values
/// and then the stacked ones.
struct LoopParts {
  explicit LoopParts(const Node& node);

  static std::size_t operand_of(const Node& input) { return std::stoul(input.attributes.string("name")); }
  bool is_stacked(std::size_t operand) const { return operand >= carried && operand < carried + stacked; }
  /// Whether the count can fall short of the trips.
  bool is_counted(const Node& node) const { return uniform_value(node.inputs.back()) != static_cast<double>(trips); }

  /// Adds to the `wanted` results the carried ones that they need, and returns which operands they need.
  std::vector<bool> close_over(std::vector<bool>& wanted, std::size_t operands) const;

  const Graph& body;
  std::int64_t trips;
  bool reverse;
  std::size_t carried;
  std::size_t stacked;
};

/// Whether running the node can end the call with an error.
bool can_fail(const Node& node);

}  // namespace intaglio
