#include "session/fixed_batch.h"

#include <algorithm>
#include <variant>

namespace intaglio {
namespace {

/// Empty unless the file spells them out.
Ints written_sizes(const Blueprint& blueprint, int number) {
  const Blueprint::NamedTensor& tensor = blueprint.tensors()[number];
  const Tensor* value = tensor.initializer ? &*tensor.initializer : nullptr;
  if (tensor.maker != Blueprint::kAbsent) {
    const Blueprint::Operation& maker = blueprint.operations()[tensor.maker];
    if (maker.op->name != "Constant") return {};
    if (const auto* sizes = std::get_if<Ints>(maker.attributes.find("value_ints"))) return *sizes;
    value = std::get_if<Tensor>(maker.attributes.find("value"));
  }
  return value && value->dtype() == DType::Int64 ? value->to_vector<std::int64_t>() : Ints();
}

}  // namespace

bool reshapes_to_batch_of(const Blueprint& blueprint, std::int64_t size) {
  return std::ranges::any_of(blueprint.operations(), [&](const Blueprint::Operation& each) {
    if (each.op->name != "Reshape" || each.inputs.size() < 2 || each.inputs[1] == Blueprint::kAbsent) return false;
    const Ints sizes = written_sizes(blueprint, each.inputs[1]);
    const auto inferred = std::ranges::find(sizes, -1);
    // The batch may be merged with the heads of an attention, or come after the time.
    const auto holds_batch = [&](std::int64_t written) { return written > 0 && written % size == 0; };
    return inferred != sizes.end() && std::any_of(sizes.begin(), inferred, holds_batch);
  });
}

}  // namespace intaglio
