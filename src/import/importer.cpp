#include "import/importer.h"

#include "import/registry.h"
#include "ir/op.h"

namespace intaglio {

Importer::Importer(const Blueprint& blueprint, Graph& graph, ImportSettings settings)
    : blueprint_(blueprint),
      context_(graph, std::move(settings)),
      values_(blueprint.tensors().size()),
      is_imported_(blueprint.operations().size()) {}

Values Importer::values(const Names& names) {
  std::vector<int> needed;
  const auto need = [&](int tensor) {
    const int maker = tensor == Blueprint::kAbsent ? tensor : blueprint_.tensors()[tensor].maker;
    if (maker == Blueprint::kAbsent || is_imported_[maker]) return;
    is_imported_[maker] = true;
    needed.push_back(maker);
  };
  for (const std::string& name : names) need(blueprint_.at(name));
  // NOLINTNEXTLINE(modernize-loop-convert): the list grows
  for (std::size_t next = 0; next < needed.size(); ++next) {
    std::ranges::for_each(blueprint_.operations()[needed[next]].inputs, need);
  }
  std::ranges::sort(needed);
  for (const int operation : needed) import(blueprint_.operations()[operation]);

  graph().origin = nullptr;
  Values result;
  for (const std::string& name : names) result.push_back(operand(blueprint_.at(name)));
  return result;
}

Value Importer::operand(int tensor) {
  if (tensor == Blueprint::kAbsent) return {};
  if (!values_[tensor]) bind(tensor, context_.settings.source(graph(), blueprint_.tensors()[tensor]));
  return values_[tensor];
}

void Importer::bind(int tensor, Value value) {
  const Blueprint::NamedTensor& named = blueprint_.tensors()[tensor];
  values_[tensor] = named.has_gradient || context_.settings.with_gradient.contains(named.name) ? barrier(value) : value;
}

void Importer::import(const Blueprint::Operation& operation) {
  graph().origin = nullptr;
  Values operands;
  std::vector<DType> dtypes;
  for (const int input : operation.inputs) {
    const Value value = operands.emplace_back(operand(input));
    dtypes.push_back(value ? value.dtype() : DType::Undefined);
  }
  std::vector<bool> wanted;
  for (const int output : operation.outputs) wanted.push_back(output != Blueprint::kAbsent);

  graph().origin = operation.origin;
  context_.random_stream = operation.number;
  try {
    check_types(operation.op->definition, dtypes);
    const Values results =
        operation.op->meaning(Call(std::move(operands), operation.attributes, operation.opset, wanted, context_))
            .values;
    for (std::size_t i = 0; i < wanted.size(); ++i) {
      expect(!wanted[i] || (i < results.size() && results[i]), "it cannot give output {} with these settings", i);
      if (wanted[i]) bind(operation.outputs[i], results[i]);
    }
  } catch (Error& error) {
    // A failed `require` has named its node already.
    if (!std::string_view(error.what()).starts_with(operation.origin->description)) {
      error.locate(operation.origin->description);
    }
    throw;
  }
}

}  // namespace intaglio
