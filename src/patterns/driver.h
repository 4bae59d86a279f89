#pragma once

#include "patterns/registry.h"

namespace intaglio {

using HasKernel = std::function<bool(const Node&)>;

/// Applies the patterns until none fires, and drops what is dead then. Every output keeps its name and its value.
Graph rewrite(Graph graph, const std::vector<const Pattern*>& patterns, Hits& hits,
              const HasKernel& has_kernel = nullptr);

}  // namespace intaglio
