#pragma once

#include <memory>
#include <string>
#include <utility>

#include "intaglio/error.h"
#include "intaglio/extend/graph.h"

namespace intaglio {

/// A graph that will run elsewhere can be neither cut nor given a host kernel. This is thrown where it would need to.
struct Inexpressible : ModelError {
  Inexpressible(std::string message, std::shared_ptr<const Origin> node)
      : ModelError(std::move(message)), origin(std::move(node)) {}

  std::shared_ptr<const Origin> origin;
};

}  // namespace intaglio
