#include "collectives/lookups.h"

#include <unordered_map>

#include "base/layout.h"
#include "base/memory.h"
#include "ir/op.h"

namespace intaglio::collectives {
namespace {

std::int64_t width_of(Value table) { return table.size() / table.shape()[0]; }

/// `parts` and then zeros, along the second axis of `type`.
Value filled_up(Graph& graph, Values parts, Type type) {
  for (const Value part : parts) type.shape[1] -= part.shape()[1];
  if (type.shape[1] > 0) parts.push_back(graph.full(type, 0));
  return concat(std::move(parts), 1);
}

}  // namespace

std::vector<std::optional<Lookups>> find_lookups(const Values& losses, const Values& tables) {
  std::vector<std::optional<Lookups>> found(tables.size(), Lookups());
  // For the tables and their reshapes.
  std::unordered_map<int, std::size_t> table_of;
  for (std::size_t i = 0; i < tables.size(); ++i) table_of[tables[i].id()] = i;
  for (Node* node : ancestors(losses)) {
    for (const Value input : node->inputs) {
      if (!table_of.contains(input.id())) continue;
      const std::size_t i = table_of[input.id()];
      if (node->is(op::Reshape)) {
        table_of[node->first_value_id] = i;
      } else if (found[i] && node->is(op::Gather) &&
                 input.shape() == Shape{1, tables[i].shape()[0], width_of(tables[i])}) {
        found[i]->push_back(node);
      } else {
        found[i].reset();
      }
    }
  }
  return found;
}

std::int64_t rows_read(const Lookups& lookups) {
  std::int64_t rows = 0;
  for (const Node* lookup : lookups) rows += (*lookup)[1].size();
  return rows;
}

void SparseGradient::watch(const Lookups& lookups) {
  for (Node* lookup : lookups) {
    indices.push_back((*lookup)[1]);
    rows.push_back(lookup->result());
    // The node itself becomes the barrier, so that its readers need not change.
    lookup->graph->origin = lookup->origin;
    lookup->inputs = {gather((*lookup)[0], (*lookup)[1])};
    lookup->op = &op::Barrier;
  }
  table.graph().origin = nullptr;
}

Value SparseGradient::elements(std::int64_t begin, std::int64_t end) const {
  Value places = indices.front();
  Value added = rows.front();
  if (begin == end) return table.graph().full({added.dtype(), {0}}, 0);
  const std::int64_t width = width_of(table);
  const std::int64_t first = begin / width;
  const std::int64_t count = ceil_div(end, width) - first;
  if (count < table.shape()[0]) {
    places = places - static_cast<double>(first);
    const Value is_within = (places >= 0) & (places < static_cast<double>(count));
    places = select(is_within, places, 0);
    added = select(reshape(is_within, {1, places.size(), 1}), added, 0);
  }
  const Value sums = scatter(table.graph().full({added.dtype(), {1, count, width}}, 0), places, added, "add");
  return slice_axis(reshape(sums, {sums.size()}), 0, begin - (first * width), end - begin);
}

void gather_rows(Chain& chain, int count, const std::vector<SparseGradient*>& gradients) {
  if (gradients.empty()) return;
  Values own;
  Types wholes;
  std::vector<Bounds> bounds;
  const auto send = [&](const Values& parts, const Type& type) {
    own.push_back(filled_up(chain.token.graph(), parts, type));
    wholes.emplace_back(type).shape[1] *= count;
    for (std::int64_t& bound : bounds.emplace_back(range(count + 1))) bound *= own.back().size();
  };
  for (const SparseGradient* gradient : gradients) {
    send(gradient->indices, {DType::Int64, {1, gradient->capacity}});
    send(gradient->rows, {widen(gradient->table).dtype(), {1, gradient->capacity, width_of(gradient->table)}});
  }
  const Values all = chain.gather(own, wholes, bounds);
  for (std::size_t i = 0; i < gradients.size(); ++i) {
    gradients[i]->indices = {all[2 * i]};
    gradients[i]->rows = {all[(2 * i) + 1]};
  }
}

}  // namespace intaglio::collectives
