// Decides which nodes share a kernel. Element-wise nodes and reductions over one shape join when one reads the other,
// or when both read one large tensor, unless some other kernel has to run between them.
#include <ranges>

#include "plan/passes.h"

namespace intaglio {
namespace {

constexpr std::size_t kMostNodesInRegion = 96;
/// Bounds the search for a path between two groups, which keeps fusion linear. Past it, they stay apart.
constexpr int kMostEdgesSearched = 192;
constexpr int kLongestDuplicatedChain = 4;

bool is_large(Value operand) { return !operand.is(op::Broadcast) && !operand.is(op::Full); }

/// Groups of nodes, always in a topological order, which each merge repairs locally (Pearce and Kelly's method).
class Groups {
 public:
  Groups(const Graph& graph, const std::vector<Location>& locations) : groups_(graph.nodes().size()) {
    for (const auto& node : graph.nodes()) {
      groups_[node->id].leader = groups_[node->id].position = node->id;
      if (node->inputs.empty() || node->op->kind == Kind::View) continue;
      groups_[node->id].nodes = {node.get()};
      for (const Value input : node->inputs) {
        const Node& maker = locations[input.id()].base.node();
        if (maker.inputs.empty()) continue;
        const bool fusable = &maker == &input.node() && maker.op->kind == Kind::Elementwise && is_fusable(*node);
        groups_[maker.id].later.push_back({node->id, fusable});
        groups_[node->id].earlier.push_back({maker.id, fusable});
      }
    }
  }

  /// Takes the readers nearest first. Since nodes come here last first, work lands in the kernel that needs it.
  void join_readers(const Node& node) {
    std::vector<Edge> readers = groups_[leader(node.id)].later;
    std::erase_if(readers, [](Edge edge) { return !edge.fusable; });
    std::ranges::sort(readers, {}, [&](Edge edge) { return position(edge.node); });
    for (const Edge reader : readers) try_merge(node.id, reader.node);
  }

  void try_merge(int first, int second) {
    first = leader(first);
    second = leader(second);
    if (position(first) > position(second)) std::swap(first, second);
    if (first == second || groups_[first].nodes.size() + groups_[second].nodes.size() > kMostNodesInRegion) return;
    std::vector<int> descendants;
    std::vector<int> ancestors;
    if (!search(first, second, &Group::later, descendants)) return;
    if (!descendants.empty() && !search(second, first, &Group::earlier, ancestors)) return;
    merge(first, second);
    if (descendants.empty()) return;

    // What the second needs goes before the merged group, and what needs the first goes after it.
    const auto by_position = [&](int group) { return groups_[group].position; };
    std::ranges::sort(ancestors, {}, by_position);
    std::ranges::sort(descendants, {}, by_position);
    std::vector<int> free{groups_[first].position, groups_[second].position};
    for (const auto* moved : {&ancestors, &descendants}) {
      std::ranges::transform(*moved, std::back_inserter(free), by_position);
    }
    std::ranges::sort(free);
    auto next = free.begin();
    for (const int group : ancestors) groups_[group].position = *next++;
    groups_[second].position = *++next;
    for (const int group : descendants) groups_[group].position = *++next;
  }

  std::vector<std::vector<const Node*>> in_order() && {
    std::erase_if(groups_, [](const Group& group) { return group.nodes.empty(); });
    std::ranges::sort(groups_, {}, &Group::position);
    std::vector<std::vector<const Node*>> result;
    result.reserve(groups_.size());
    for (Group& group : groups_) std::ranges::sort(result.emplace_back(std::move(group.nodes)), {}, &Node::id);
    return result;
  }

 private:
  struct Edge {
    int node;
    bool fusable;
  };
  struct Group {
    int leader = 0;
    int position = 0;
    int last_search = 0;
    std::vector<const Node*> nodes;
    std::vector<Edge> earlier;
    std::vector<Edge> later;
  };

  int leader(int node) const { return groups_[node].leader; }
  int position(int node) const { return groups_[leader(node)].position; }

  /// Collects the groups between the two that `from` leads to. Fails if one of them, or an edge that cannot be
  /// fused, leads on to `to`.
  bool search(int from, int to, std::vector<Edge> Group::* direction, std::vector<int>& found) {
    const auto [low, high] = std::minmax(groups_[from].position, groups_[to].position);
    ++searches_;
    int budget = kMostEdgesSearched;
    for (std::size_t next = 0; next <= found.size(); ++next) {
      for (const Edge edge : groups_[next == 0 ? from : found[next - 1]].*direction) {
        const int group = leader(edge.node);
        if (--budget < 0 || (group == to && (next > 0 || !edge.fusable))) return false;
        const bool is_between = position(group) > low && position(group) < high;
        if (is_between && std::exchange(groups_[group].last_search, searches_) != searches_) found.push_back(group);
      }
    }
    return true;
  }

  void merge(int from, int into) {
    Group& source = groups_[from];
    Group& target = groups_[into];
    for (const Node* node : source.nodes) groups_[node->id].leader = into;
    std::ranges::copy(std::exchange(source.nodes, {}), std::back_inserter(target.nodes));
    for (const auto direction : {&Group::earlier, &Group::later}) {
      std::ranges::copy(source.*direction, std::back_inserter(target.*direction));
      std::erase_if(target.*direction, [&](Edge edge) { return leader(edge.node) == into; });
    }
  }

  std::vector<Group> groups_;
  int searches_ = 0;
};

/// The one operand of a cheap node that is as large as its result.
Value only_large_operand(const Node& node) {
  // A narrow float is rounded only where it is stored, so a duplicate would not equal its own stored maximum.
  if (node.op->kind != Kind::Elementwise || !node.op->cheap || is_narrow_float(node.type().dtype)) return {};
  Value found;
  for (const Value input : node.inputs) {
    if (!is_large(input)) continue;
    if (found && !found.same(input)) return {};
    found = input;
  }
  return found;
}

}  // namespace

void duplicate_cheap_work(Graph& graph) {
  const std::size_t count = graph.nodes().size();
  std::vector<int> readers(count);
  std::vector<bool> stored(count);
  for (const Value* root : graph.roots()) stored[root->node().id] = true;
  for (const auto& node : graph.nodes()) {
    for (const Value input : node->inputs) {
      ++readers[input.node().id];
      if (!is_fusable(*node)) stored[input.node().id] = true;
    }
  }

  std::vector<int> chain_length(count);  // 0 for a node that is in no chain
  std::vector<bool> shared(count);
  const auto duplicate = [&](const auto& self, Value value) -> Value {
    const Node& node = value.node();
    if (chain_length[node.id] == 0) return value;
    const Value large = only_large_operand(node);
    const Value own = self(self, large);
    Values inputs = node.inputs;
    std::ranges::replace_if(inputs, [&](Value input) { return input.same(large); }, own);
    graph.origin = node.origin;
    return apply(*node.op, std::move(inputs), node.attributes);
  };
  for (std::size_t id = 0; id < count; ++id) {
    Node& node = *graph.nodes()[id];
    const Value large = stored[id] ? Value() : only_large_operand(node);
    const int before = large ? chain_length[large.node().id] : 0;
    // Random numbers start no chain: the mask that they make is a quarter of their size.
    if (large && before < kLongestDuplicatedChain &&
        (before > 0 || (large.node().op->kind != Kind::Elementwise && !large.is(op::Random)))) {
      chain_length[id] = before + 1;
      shared[id] = readers[id] > 1 || shared[large.node().id];
    } else {
      for (Value& input : node.inputs) {
        if (shared[input.node().id]) input = duplicate(duplicate, input);
      }
    }
  }
  graph.tidy();
}

std::vector<std::vector<const Node*>> group_nodes(const Graph& graph, const std::vector<Location>& locations,
                                                  bool fuse) {
  Groups groups(graph, locations);
  std::vector<int> next_reader(graph.value_count(), kNone);
  for (const auto& node : graph.nodes() | std::views::reverse) {
    if (!fuse || !is_fusable(*node)) continue;
    groups.join_readers(*node);
    for (const Value input : node->inputs) {
      const int sibling = std::exchange(next_reader[input.id()], node->id);
      if (sibling != kNone && is_large(input)) groups.try_merge(node->id, sibling);
    }
  }
  return std::move(groups).in_order();
}

}  // namespace intaglio
