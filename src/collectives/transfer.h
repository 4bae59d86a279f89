#pragma once

#include <functional>
#include <span>

#include "collectives/ops.h"
#include "collectives/through_host.h"

namespace intaglio::collectives {

/// The kernel of a collective, for any back end. Operands are dense. It throws if another process has failed.
using Transfer =
    std::function<void(std::span<std::byte* const> inputs, std::span<std::byte* const> outputs, const Gpu* gpu)>;
Transfer transfer_for(const Node& node);

/// Whether an output may lie over an input.
inline bool may_overwrite(const Node& node, std::size_t input, std::size_t output) {
  return input == output && (input == 0 || node.is(op::StartReduce) || node.is(op::FinishReduce));
}

}  // namespace intaglio::collectives
