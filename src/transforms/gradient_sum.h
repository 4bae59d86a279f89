#pragma once

#include <map>

#include "intaglio/extend/graph.h"

namespace intaglio {

/// The gradient of a value, as its shares come in. The share of a slice is a pad with zeros. Adding those up would
/// cost a pass over the whole for each slice, so the ones that lie side by side are concatenated.
class GradientSum {
 public:
  void add(Value share);
  /// Unset if there is no share.
  Value total();

 private:
  struct Piece {
    std::int64_t start = 0;
    Value padded;
  };

  void add_side_by_side(std::int64_t axis, std::vector<Piece>& pieces);

  Value total_;
  /// By axis.
  std::map<std::int64_t, std::vector<Piece>> pieces_;
};

}  // namespace intaglio
