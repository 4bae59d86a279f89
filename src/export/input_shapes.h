#pragma once

#include <map>
#include <optional>
#include <string>

#include "import/blueprint.h"
#include "intaglio/export.h"

namespace intaglio {

/// The sizes of a model's inputs, from its declarations and the user's options.
class InputShapes {
 public:
  /// Refuses options that name no input, or that do not fit its declaration.
  InputShapes(const Blueprint& blueprint, const ExportOptions& options);

  /// Nothing, if a size is still open.
  std::optional<Shape> of(const ValueInfo& input) const;
  /// Says what is open, and how to give it.
  [[noreturn]] void refuse(const ValueInfo& input) const;

 private:
  void give(const ValueInfo& input, const Shape& shape);
  std::optional<std::int64_t> size_of(const Dimension& dimension) const;

  std::map<std::string, Shape> by_input_;
  std::map<std::string, std::int64_t> by_dimension_;
};

}  // namespace intaglio
