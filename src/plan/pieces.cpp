#include "plan/pieces.h"

#include "ir/fused.h"
#include "ir/loop.h"
#include "ir/op.h"

namespace intaglio {
namespace {

/// Copies a graph. Nodes that are cut gather in a run, until one needs the whole of something that the run makes.
class Cutter {
 public:
  Cutter(const Graph& source, const Shares& shares)
      : source_(source),
        shares_(shares),
        is_pending_(source.nodes().size()),
        wholes_(source.value_count()),
        pieces_(source.value_count()) {}

  Graph cut() && {
    for (const auto& node : source_.nodes()) {
      if (shares_[node->id]) {
        if (!can_join_run(*node)) finish_run();
        if (node->is(op::Loop)) is_reversed_ = LoopParts(*node).reverse;
        run_.push_back(node.get());
      } else if (std::ranges::any_of(node->inputs, [&](Value input) { return is_pending_[input.node().id]; })) {
        after_run_.push_back(node.get());
      } else {
        add_whole(*node);
        continue;
      }
      is_pending_[node->id] = true;
    }
    finish_run();
    graph_.outputs = source_.outputs;
    graph_.updates = source_.updates;
    for (Value* root : graph_.roots()) *root = wholes_[root->id()];
    graph_.tidy();
    return std::move(graph_);
  }

 private:
  bool comes_in_pieces(const Node& node, std::size_t operand) const {
    const std::optional<Share>& maker = shares_[node[operand].node().id];
    return maker && is_aligned(*maker, *shares_[node.id], node, operand);
  }

  bool can_join_run(const Node& node) const {
    if (!run_.empty() && shares_[run_[0]->id]->pieces != shares_[node.id]->pieces) return false;
    if (node.is(op::Loop) && is_reversed_ == !LoopParts(node).reverse) return false;
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      if (is_pending_[node[i].node().id] && !comes_in_pieces(node, i)) return false;
    }
    return true;
  }

  void finish_run() {
    const std::int64_t count = run_.empty() ? 0 : shares_[run_[0]->id]->pieces;
    for (std::int64_t turn = 0; turn < count; ++turn) {
      for (const Node* node : run_) add_piece(*node, is_reversed_ == true ? count - 1 - turn : turn);
    }
    // What nothing needs whole is dropped at the end.
    for (const Node* node : run_) join_pieces(*node);
    for (const Node* node : after_run_) add_whole(*node);
    for (auto* nodes : {&run_, &after_run_}) {
      for (const Node* node : std::exchange(*nodes, {})) is_pending_[node->id] = false;
    }
    is_reversed_.reset();
  }

  void add_whole(const Node& node) {
    Values inputs = node.inputs;
    for (Value& input : inputs) input = wholes_[input.id()];
    graph_.origin = node.origin;
    std::ranges::copy(graph_.add(*node.op, std::move(inputs), node.attributes).results(),
                      wholes_.begin() + node.first_value_id);
  }

  /// Where a piece starts on an axis of this size.
  static std::int64_t start_of(const Share& share, std::int64_t piece, std::int64_t size) {
    return piece * share.units / share.pieces * (size / share.units);
  }

  static Type type_of_piece(const Share& share, std::int64_t piece, Type type, std::int64_t axis) {
    if (axis < 0) return type;
    type.shape[axis] = start_of(share, piece + 1, type.shape[axis]) - start_of(share, piece, type.shape[axis]);
    return type;
  }

  Value piece_of_operand(const Node& node, std::size_t operand, std::int64_t piece) {
    const Share& share = *shares_[node.id];
    const Value value = node[operand];
    const std::int64_t axis = share.division.operands[operand];
    if (axis < 0) return wholes_[value.id()];
    if (comes_in_pieces(node, operand)) return pieces_[value.id()][piece];
    const Type type = type_of_piece(share, piece, value.type(), axis);
    if (value.is(op::Full)) return graph_.full(type, value.node().attributes.real("value"));
    return slice_axis(wholes_[value.id()], axis, start_of(share, piece, value.shape()[axis]), type.shape[axis]);
  }

  void add_piece(const Node& node, std::int64_t piece) {
    const Share& share = *shares_[node.id];
    const auto& [operand_axes, result_axes] = share.division;
    graph_.origin = node.origin;
    Values operands;
    for (std::size_t i = 0, carried = 0; i < node.inputs.size(); ++i) {
      const Value before = operand_axes[i] == Division::kCarried ? wholes_[node.first_value_id + carried++] : Value();
      operands.push_back(before ? before : piece_of_operand(node, i, piece));
    }
    if (result_axes[0] == Division::kCombined) return accumulate(node, std::move(operands));

    const std::int64_t size = operand_axes[0] >= 0  ? node[0].shape()[operand_axes[0]]
                              : result_axes[0] >= 0 ? node.type().shape[result_axes[0]]
                                                    : 0;
    const Values results =
        apply_to_piece(node, share.division, std::move(operands),
                       type_of_piece(share, piece, node.type(), result_axes[0]).shape, start_of(share, piece, size));
    for (std::size_t i = 0; i < results.size(); ++i) {
      pieces_[node.first_value_id + i].resize(share.pieces);
      pieces_[node.first_value_id + i][piece] = results[i];
      if (result_axes[i] == Division::kCarried) wholes_[node.first_value_id + i] = results[i];
    }
  }

  void accumulate(const Node& node, Values operands) {
    Value& total = wholes_[node.first_value_id];
    if (total && node.is(op::MatMul) && node.type().dtype == DType::Float32) {
      // The product adds as it stores, so there is never a second tensor of this size.
      total = with_terms(node, {operands[0], operands[1], Value(), total});
      return;
    }
    const Value part = widen(apply(*node.op, std::move(operands), node.attributes));
    // The view keeps the sums from fusing into one kernel, which would need all the parts at once.
    total = total ? apply(node.op->combine ? *node.op->combine : op::Add,
                          {apply(op::Reshape, {total}, {{"shape", total.shape()}}), part})
                  : part;
  }

  void join_pieces(const Node& node) {
    const Division& division = shares_[node.id]->division;
    if (node.op->kind == Kind::View && division.results[0] >= 0) return add_whole(node);
    graph_.origin = node.origin;
    for (const Value result : node.results()) {
      const std::int64_t role = division.results[result.index()];
      Value& whole = wholes_[result.id()];
      Values parts = pieces_[result.id()];
      std::erase_if(parts, [](Value part) { return part.size() == 0; });
      whole = whole ? cast(whole, result.dtype()) : concat(std::move(parts), role >= 0 ? role : division.operands[0]);
    }
  }

  const Graph& source_;
  const Shares& shares_;
  Graph graph_;
  std::vector<const Node*> run_, after_run_;
  /// Unset until the run has a loop.
  std::optional<bool> is_reversed_;
  std::vector<bool> is_pending_;
  /// By the id of a value of the source.
  Values wholes_;
  std::vector<Values> pieces_;
};

}  // namespace

Graph in_pieces(const Graph& graph, const Shares& shares) { return Cutter(graph, shares).cut(); }

}  // namespace intaglio
