#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "commands.h"

namespace intaglio::cli {

struct GradArguments {
  std::string of;
  Names wrt;
  Names names;
  std::string grad_output;
  Names shapes;
  Names constants;
  std::optional<std::int64_t> opset;
};

/// Adds gradients to a model, and writes it with standard operators only.
void grad(const CommonArguments& common, const GradArguments& arguments);

}  // namespace intaglio::cli
