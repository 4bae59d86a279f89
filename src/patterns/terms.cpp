#include "patterns/terms.h"

#include <cmath>

namespace intaglio {

Scaled unscaled(const Site& at, Value value) {
  Scaled scaled{value};
  while (&scaled.value.node() == &at.node || at.uses(scaled.value) == 1) {
    const Node& node = scaled.value.node();
    if (!node.is(op::Mul) && !node.is(op::Div)) break;
    const std::size_t side = node.is(op::Mul) && uniform_value(node[0]) ? 0 : 1;
    const std::optional<double> number = uniform_value(node[side]);
    if (!number || !std::isnormal(*number)) break;
    scaled = {node[1 - side], node.is(op::Mul) ? scaled.factor * *number : scaled.factor / *number};
  }
  return scaled;
}

bool is_about(double number, double exact) { return std::abs(number - exact) <= 3e-7 * std::abs(exact); }

}  // namespace intaglio
