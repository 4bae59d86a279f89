#include "export/input_shapes.h"

#include <algorithm>

#include "base/layout.h"
#include "base/text.h"
#include "model/values.h"

namespace intaglio {

InputShapes::InputShapes(const Blueprint& blueprint, const ExportOptions& options) {
  Names inputs;
  Names dimensions;
  for (const Blueprint::NamedTensor& tensor : blueprint.tensors()) {
    if (!tensor.declared) continue;
    inputs.push_back(tensor.name);
    for (const Dimension& size : tensor.declared->shape.value_or(Dimensions())) {
      if (const auto* name = std::get_if<std::string>(&size)) dimensions.push_back(*name);
    }
  }
  const auto input = [&](std::string_view option, const std::string& name) -> const ValueInfo& {
    if (!contains(inputs, name)) {
      fail<OptionError>("{}: the model has no input {}. {}", option, quote(name), suggestion(name, inputs));
    }
    return *blueprint.tensors()[blueprint.at(name)].declared;
  };
  for (const auto& [name, shape] : options.shapes) {
    if (std::ranges::any_of(shape, [](std::int64_t size) { return size < 0; })) {
      fail<OptionError>("shapes: {} cannot have the sizes {}", quote(name), shape);
    }
    if (contains(inputs, name) || !contains(dimensions, name)) {
      give(input("shapes", name), shape);
    } else if (shape.size() == 1) {
      by_dimension_[name] = shape[0];
    } else {
      fail<OptionError>("shapes: the dimension {} takes one size, not {}", quote(name), shape);
    }
  }
  for (const auto& [name, shapes] : options.sequences) {
    if (input("sequences", name).dtype != DType::Sequence) {
      fail<OptionError>("sequences: {} is no sequence", quote(name));
    }
  }
  for (const auto& [name, value] : options.constants) {
    const ValueInfo& declared = input("constants", name);
    if (value.dtype() != declared.dtype && !(declared.is_optional && value.dtype() == DType::None)) {
      fail<OptionError>("constants: {} is given as {}; the model declares {}", quote(name), value.dtype(),
                        declared.dtype);
    }
    if (!is_container(value.dtype())) give(declared, value.shape());
  }
}

void InputShapes::give(const ValueInfo& input, const Shape& shape) {
  if (is_container(input.dtype)) {
    fail<OptionError>("{} is a sequence; give its shapes in `sequences`", quote(input.name));
  }
  by_input_[input.name] = shape;
  const auto fits = [&](const Dimension& declared, std::int64_t size) {
    if (const auto* name = std::get_if<std::string>(&declared)) by_dimension_.try_emplace(*name, size);
    return !std::holds_alternative<std::int64_t>(declared) || std::get<std::int64_t>(declared) == size;
  };
  if (input.shape && !std::ranges::equal(*input.shape, shape, fits)) {
    fail<OptionError>("the input {} cannot have the shape {}; the model declares {}", quote(input.name), shape,
                      proto::to_text(*input.shape));
  }
}

std::optional<std::int64_t> InputShapes::size_of(const Dimension& dimension) const {
  if (const auto* size = std::get_if<std::int64_t>(&dimension)) return *size;
  const auto* name = std::get_if<std::string>(&dimension);
  return name && by_dimension_.contains(*name) ? std::optional(by_dimension_.at(*name)) : std::nullopt;
}

std::optional<Shape> InputShapes::of(const ValueInfo& input) const {
  if (by_input_.contains(input.name)) return by_input_.at(input.name);
  if (!input.shape) return std::nullopt;
  Shape shape;
  for (const Dimension& dimension : *input.shape) {
    const std::optional<std::int64_t> size = size_of(dimension);
    if (!size) return std::nullopt;
    shape.push_back(*size);
  }
  return shape;
}

void InputShapes::refuse(const ValueInfo& input) const {
  if (input.dtype == DType::Sequence) {
    fail<OptionError>("the input {} is a sequence, so `sequences` must give the shapes of its items",
                      quote(input.name));
  }
  if (!input.shape) fail<OptionError>("the input {} declares no shape, so `shapes` must give one", quote(input.name));
  Names open;
  for (std::size_t axis = 0; axis < input.shape->size(); ++axis) {
    const Dimension& size = (*input.shape)[axis];
    const auto* name = std::get_if<std::string>(&size);
    if (!size_of(size)) open.push_back(name ? "dimension " + quote(*name) : text("axis {}", axis));
  }
  fail<OptionError>("the input {} is declared as {}, which leaves {} open. Give its shape in `shapes` (--shape).",
                    quote(input.name), proto::to_text(*input.shape), joined(open, " and "));
}

}  // namespace intaglio
