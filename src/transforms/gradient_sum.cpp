#include "transforms/gradient_sum.h"

#include "ir/op.h"

namespace intaglio {
namespace {

/// The one axis along which a share is only a smaller tensor between zeros.
std::optional<std::int64_t> padded_axis(Value share) {
  const Node& node = share.node();
  if (!node.is(op::Pad) || uniform_value(node[1]) != 0 || node.attributes.ints("gaps") != Ints(share.rank())) return {};
  Ints axes = range(share.rank());
  std::erase_if(axes, [&](std::int64_t axis) { return node[0].shape()[axis] == share.shape()[axis]; });
  return axes.size() == 1 ? std::optional(axes[0]) : std::nullopt;
}

}  // namespace

void GradientSum::add(Value share) {
  if (const std::optional<std::int64_t> axis = padded_axis(share)) {
    pieces_[*axis].push_back({share.node().attributes.ints("before")[*axis], share});
  } else {
    total_ = total_ ? total_ + share : share;
  }
}

Value GradientSum::total() {
  for (auto& [axis, pieces] : std::exchange(pieces_, {})) {
    std::ranges::stable_sort(pieces, {}, &Piece::start);
    while (!pieces.empty()) add_side_by_side(axis, pieces);
  }
  return total_;
}

/// Takes as many as do not overlap, and leaves the others.
void GradientSum::add_side_by_side(std::int64_t axis, std::vector<Piece>& pieces) {
  const Value first = pieces[0].padded;
  Values parts;
  std::int64_t end = 0;
  const auto fill_up_to = [&](std::int64_t start) {
    Type gap = first.type();
    gap.shape[axis] = start - end;
    if (start > end) parts.push_back(first.graph().full(gap, 0));
  };
  const std::size_t taken = std::erase_if(pieces, [&](const Piece& piece) {
    if (piece.start < end) return false;
    fill_up_to(piece.start);
    end = piece.start + parts.emplace_back(piece.padded.node()[0]).shape()[axis];
    return true;
  });
  fill_up_to(first.shape()[axis]);
  const Value joined = taken == 1 ? first : concat(std::move(parts), axis);
  total_ = total_ ? total_ + joined : joined;
}

}  // namespace intaglio
