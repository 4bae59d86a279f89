#include "session/fixed_batch.h"

#include <algorithm>
#include <utility>
#include <variant>

#include "base/layout.h"
#include "base/limits.h"

namespace intaglio {
namespace {

/// The sizes that the file spells out, with a 0 for each part that is computed.
Ints written_sizes(const Blueprint& blueprint, int number, bool may_join = true) {
  constexpr int kMostWrappers = 4;
  const Names wrappers{"Cast", "Identity", "Reshape", "Unsqueeze"};
  const auto maker_of = [&](int tensor) {
    const int maker = blueprint.tensors()[tensor].maker;
    return maker == Blueprint::kAbsent ? nullptr : &blueprint.operations()[maker];
  };
  for (int i = 0; i < kMostWrappers && maker_of(number) && contains(wrappers, maker_of(number)->op->name); ++i) {
    number = maker_of(number)->inputs[0];
  }
  const Blueprint::Operation* maker = maker_of(number);
  if (maker && maker->op->name == "Concat" && may_join) {
    Ints sizes;
    for (const int part : maker->inputs) {
      std::ranges::copy(written_sizes(blueprint, part, false), std::back_inserter(sizes));
    }
    return sizes;
  }
  const std::optional<Tensor>& initializer = blueprint.tensors()[number].initializer;
  const Tensor* value = initializer ? &*initializer : nullptr;
  if (maker && maker->op->name == "Constant") {
    if (const auto* sizes = std::get_if<Ints>(maker->attributes.find("value_ints"))) return *sizes;
    if (const auto* size = std::get_if<std::int64_t>(maker->attributes.find("value_int"))) return {*size};
    value = std::get_if<Tensor>(maker->attributes.find("value"));
  }
  const bool is_shape = value && is_integer(value->dtype()) && std::cmp_less_equal(value->size(), limits::kRank);
  return is_shape ? value->cast(DType::Int64).to_vector<std::int64_t>() : Ints{0};
}

}  // namespace

bool reshapes_to_batch_of(const Blueprint& blueprint, std::int64_t size) {
  return std::ranges::any_of(blueprint.operations(), [&](const Blueprint::Operation& each) {
    const auto is_in_body = [&](const auto& body) { return reshapes_to_batch_of(*body.second.blueprint, size); };
    if (std::ranges::any_of(each.bodies, is_in_body)) return true;
    if (each.op->name != "Reshape" || each.inputs.size() < 2 || each.inputs[1] == Blueprint::kAbsent) return false;
    const Ints sizes = written_sizes(blueprint, each.inputs[1]);
    const auto inferred = std::ranges::find(sizes, -1);
    // The batch may be merged with the heads of an attention, or come after the time.
    const auto holds_batch = [&](std::int64_t written) { return written > 0 && written % size == 0; };
    return inferred != sizes.end() && std::any_of(sizes.begin(), inferred, holds_batch);
  });
}

}  // namespace intaglio
