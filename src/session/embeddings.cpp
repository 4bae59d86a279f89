#include "session/embeddings.h"

#include <bit>

namespace intaglio {

Embeddings::Embeddings(const Team& team, const Blueprint& blueprint, const Names& trained) : team_(team) {
  constexpr std::int64_t kLeastElements = 1 << 18;
  if (!team.splits_batches()) return;
  std::vector<int> gathers(blueprint.tensors().size());
  for (const Blueprint::Operation& operation : blueprint.operations()) {
    if (operation.origin->op_type == "Gather" && operation.own_inputs > 0 && operation.inputs[0] >= 0) {
      ++gathers[operation.inputs[0]];
    }
  }
  for (std::int64_t weight = 0; weight < std::ssize(trained); ++weight) {
    const int number = blueprint.at(trained[weight]);
    const Blueprint::NamedTensor& tensor = blueprint.tensors()[number];
    if (tensor.reads == gathers[number] && tensor.initializer && tensor.initializer->size() >= kLeastElements) {
      tables_.push_back(weight);
    }
  }
}

/// Each is the last size of an empty tensor, since programs are specialised on types. Powers of two keep them few.
Tensors Embeddings::capacities(const Reals& rows) const {
  Tensors capacities;
  for (const double most : asks_others ? team_.greatest("rows of embeddings", rows) : rows) {
    const auto capacity = static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(most)));
    capacities.push_back(Tensor::zeros({DType::Bool, {0, capacity}}));
  }
  return capacities;
}

Embeddings::Gradients Embeddings::watch(Trace& trace, const Values& losses, const Values& weights) const {
  if (tables_.empty()) return {};
  Values tables;
  for (const std::int64_t weight : tables_) tables.push_back(weights[weight]);
  const std::vector<std::optional<collectives::Lookups>> lookups = collectives::find_lookups(losses, tables);
  Reals rows;
  for (std::size_t i = 0; i < tables.size(); ++i) {
    const std::int64_t all = tables[i].shape()[0];
    rows.push_back(static_cast<double>(lookups[i] ? std::min(collectives::rows_read(*lookups[i]), all) : all));
  }
  const Tensors agreed = trace.resolve({.operands = {trace.graph.full({DType::Bool, {}}, 0)},
                                        .function = [this, rows](const Tensors&) { return capacities(rows); },
                                        .name = "ai.intaglio/capacity "});
  Gradients gradients;
  for (std::size_t i = 0; i < tables.size(); ++i) {
    const std::int64_t capacity = agreed[i].shape()[1];
    if (!lookups[i] || capacity * team_.count() > tables[i].shape()[0]) continue;
    (gradients[tables_[i]] = {.table = tables[i], .capacity = capacity}).watch(*lookups[i]);
  }
  return gradients;
}

}  // namespace intaglio
