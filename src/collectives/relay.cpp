#include "collectives/relay.h"

#include <ranges>
#include <set>

#include "ir/op.h"

namespace intaglio::collectives {
namespace {

constexpr int kAnywhere = -1;

/// A value that one stage has and another reads. Its gradient goes back the same way.
struct Crossing {
  Value value;
  int from = 0, to = 0;
  /// Where the reader has the value, and where each has the gradient.
  Value arrived, gradient;
};

class StageCutter {
 public:
  StageCutter(const Relay& setup, Chain& chain, std::vector<MicroBatch>& batches)
      : setup_(setup), chain_(chain), graph_(chain.token.graph()), batches_(batches), crossings_(batches.size()) {
    place_nodes();
    find_crossings();
  }

  Relayed run() && {
    pass_weights();
    const int turn = 2 * (setup_.count - 1);
    for (int tick = 0; tick < std::ssize(batches_) + turn; ++tick) {
      for (Node* node : nodes_) {
        if (stages_[node->id] == setup_.stage && batch_of_[node->id] == tick - setup_.stage) order_.push_back(node);
      }
      const std::size_t first_new = graph_.nodes().size();
      const int returning = setup_.seed ? tick - turn + setup_.stage : -1;
      if (returning >= 0 && returning < std::ssize(batches_)) go_backward(returning);
      for (int batch = 0; batch < std::ssize(batches_); ++batch) {
        for (Crossing& each : crossings_[batch]) {
          if (tick == batch + each.from) post(each.from, each.to, each.value.type(), each.value, each.arrived);
          if (setup_.seed && tick == batch + turn - each.to && is_float(each.value.dtype())) {
            post(each.to, each.from, each.value.type(), each.gradient, each.gradient);
          }
        }
      }
      deliver();
      if (returning >= 0 && returning + 1 < std::ssize(batches_)) store_gradients();
      for (const auto& node : std::span(graph_.nodes()).subspan(first_new)) order_.push_back(node.get());
    }
    if (setup_.seed) return_weights_gradients();
    rewire();
    return {std::move(gradients_), std::move(order_)};
  }

 private:
  static const std::string& name_of_source(Value source) { return source.node().attributes.string("name"); }
  int owner_of(const std::string& weight) const { return setup_.staging.owners.at(weight); }

  /// Results and updates go through copies, which are pinned to the stages that must have them.
  void place_nodes() {
    for (int batch = 0; batch < std::ssize(batches_); ++batch) batch_of_.resize(batches_[batch].end, batch);
    batch_of_.resize(graph_.nodes().size(), kAnywhere);
    stages_.assign(batch_of_.size(), kAnywhere);
    Values roots;
    const auto pin = [&](Value& value, int stage, int batch) {
      roots.push_back(value = copy(value));
      stages_.push_back(stage);
      batch_of_.push_back(batch);
    };
    for (int batch = 0; batch < std::ssize(batches_); ++batch) {
      for (Value& result : batches_[batch].results) pin(result, setup_.count - 1, batch);
    }
    for (auto& [name, next] : graph_.updates) pin(next, owner_of(name), kAnywhere);
    std::erase_if(graph_.updates, [&](const Graph::Output& update) { return owner_of(update.name) != setup_.stage; });

    nodes_ = nodes_behind(roots);
    const std::vector<Descent> descent = descents(graph_, setup_.random_key);
    for (const Node* node : nodes_) {
      int earliest = 0;
      for (const Value input : node->inputs) {
        earliest = std::max(earliest, stages_[input.node().id]);
        if (batch_of_[node->id] == kAnywhere && stages_[input.node().id] != kAnywhere) {
          batch_of_[node->id] = batch_of_[input.node().id];
        }
      }
      if (stages_[node->id] != kAnywhere) {
        expect(earliest <= stages_[node->id], "two stages of the pipeline would update the same running statistics");
      } else if (descent[node->id].is_activation()) {
        const auto planned = setup_.staging.stages.find(node->origin.get());
        if (node->id >= batches_.back().end) earliest = setup_.count - 1;  // it weighs the loss
        stages_[node->id] = std::max(earliest, planned == setup_.staging.stages.end() ? 0 : planned->second);
      }
    }
  }

  void find_crossings() {
    std::vector<std::set<int>> readers(graph_.value_count());
    for (const Node* node : nodes_ | std::views::reverse) {
      const bool is_weight = node->is(op::State);
      const int home = is_weight ? owner_of(name_of_source(node->result())) : stages_[node->id];
      std::set<int> runs_in;
      for (const Value result : node->results()) {
        runs_in.insert(readers[result.id()].begin(), readers[result.id()].end());
        for (const int reader : readers[result.id()]) {
          if (home == kAnywhere || reader == home) continue;
          (is_weight ? weights_ : crossings_[batch_of_[node->id]]).push_back({result, home, reader});
        }
      }
      if (home != kAnywhere) runs_in = {home};
      for (const Value input : node->inputs) readers[input.id()].insert(runs_in.begin(), runs_in.end());
    }
  }

  /// Notes a message of any two processes for the next delivery.
  void post(int from, int to, const Type& type, Value value, Value& arrival) {
    if (from == setup_.stage) sent_.push_back({to, type, value});
    if (to == setup_.stage) {
      awaited_.push_back({from, type});
      arrivals_.push_back(&arrival);
    }
    manifest_ += text("{} {} {};", from, to, type);
  }

  void deliver() {
    if (manifest_.empty()) return;
    const auto hash = static_cast<std::uint32_t>(std::hash<std::string>()(std::exchange(manifest_, "")));
    const Values arrived = chain_.exchange(std::exchange(sent_, {}), std::exchange(awaited_, {}),
                                           text("tensors to pass on (of the types {:08x})", hash));
    for (std::size_t i = 0; i < arrived.size(); ++i) *arrivals_[i] = barrier(arrived[i]);
    arrivals_.clear();
  }

  Value own_weight(Value traced) const {
    const auto constant = setup_.constants.find(name_of_source(traced));
    return constant == setup_.constants.end() ? traced : graph_.constant(constant->second);
  }

  /// A weight that several stages read, such as a tied embedding, is lent by its owner once in a step.
  void pass_weights() {
    for (Crossing& each : weights_) {
      const Value value = each.from == setup_.stage ? own_weight(each.value) : Value();
      post(each.from, each.to, each.value.type(), value, each.arrived);
    }
    deliver();
  }

  void return_weights_gradients() {
    std::vector<std::pair<Value*, Value*>> sums;
    for (Crossing& each : weights_) {
      const auto place = std::ranges::find(setup_.trained, name_of_source(each.value));
      if (place == setup_.trained.end()) continue;
      Value& own = gradients_[place - setup_.trained.begin()];
      post(each.to, each.from, own.type(), own, each.gradient);
      if (each.from == setup_.stage) sums.emplace_back(&own, &each.gradient);
    }
    deliver();
    for (const auto& [own, arrived] : sums) *own = *own + *arrived;
  }

  /// What a stage hands on counts in its loss by the gradient that comes back for it.
  void go_backward(int batch) {
    MicroBatch& own = batches_[batch];
    Value loss = graph_.full({DType::Float64, {}}, 0);
    const auto add = [&](Value x, Value weight) {
      loss = loss + cast(sum_all(widen(x) * cast(weight, widen(x).dtype())), DType::Float64);
    };
    if (setup_.stage == setup_.count - 1) add(own.results[0], setup_.seed);
    Values wrt = own.wrt;
    std::vector<Crossing*> inputs;
    for (Crossing& each : crossings_[batch]) {
      if (each.from == setup_.stage && each.gradient) add(each.value, each.gradient);
      if (each.to != setup_.stage || !is_float(each.value.dtype())) continue;
      wrt.push_back(each.arrived);
      inputs.push_back(&each);
    }
    const Values found = gradient(loss, scalar_like(loss, 1), wrt);
    for (std::size_t i = 0; i < inputs.size(); ++i) inputs[i]->gradient = found[own.wrt.size() + i];
    for (std::size_t i = 0; i < own.wrt.size(); ++i) own.wrt[i] = widen(found[i]);
    gradients_.resize(setup_.trained.size());
    for (std::size_t i = 0; i < gradients_.size(); ++i) {
      gradients_[i] = batch == 0 ? own.wrt[i] : gradients_[i] + own.wrt[i];
    }
  }

  /// Otherwise the sums over the micro-batches would fuse into one kernel, which needs all its terms at once.
  void store_gradients() {
    std::set<std::string_view> borrowed;
    for (const Crossing& each : weights_) {
      if (each.to == setup_.stage) borrowed.insert(name_of_source(each.value));
    }
    std::vector<Value*> places;
    Values sums;
    for (std::size_t i = 0; i < gradients_.size(); ++i) {
      if (owner_of(setup_.trained[i]) != setup_.stage && !borrowed.contains(setup_.trained[i])) continue;
      sums.push_back(*places.emplace_back(&gradients_[i]));
    }
    sums = chain_.store(sums);
    for (std::size_t i = 0; i < sums.size(); ++i) *places[i] = sums[i];
  }

  /// Makes this stage's nodes read what has arrived. The other stages' nodes are then dead.
  void rewire() {
    Values successors(graph_.value_count());
    for (const Node* node : nodes_) {
      const bool is_own = node->is(op::State) && owner_of(name_of_source(node->result())) == setup_.stage;
      const bool is_key = node->is(op::Input) && name_of_source(node->result()) == setup_.random_key;
      if (is_own) successors[node->first_value_id] = own_weight(node->result());
      if (is_key) successors[node->first_value_id] = node->result() ^ (0x1p32 * batch_of_[node->id]);
    }
    crossings_.push_back(weights_);
    for (const Crossing& each : crossings_ | std::views::join) {
      if (each.to == setup_.stage) successors[each.value.id()] = each.arrived;
    }
    for (Node* node : nodes_) {
      if (stages_[node->id] != setup_.stage && stages_[node->id] != kAnywhere) continue;
      for (Value& input : node->inputs) input = successors[input.id()] ? successors[input.id()] : input;
    }
  }

  const Relay& setup_;
  Chain& chain_;
  Graph& graph_;
  std::vector<MicroBatch>& batches_;

  /// Those of the forward passes, and by their ids where and when they run.
  std::vector<Node*> nodes_;
  std::vector<int> stages_, batch_of_;
  /// By the micro-batch.
  std::vector<std::vector<Crossing>> crossings_;
  std::vector<Crossing> weights_;

  std::vector<Chain::Message> sent_, awaited_;
  std::vector<Value*> arrivals_;
  std::string manifest_;

  Values gradients_;
  std::vector<Node*> order_;
};

}  // namespace

Relayed relay(const Relay& setup, Chain& chain, std::vector<MicroBatch>& batches) {
  return StageCutter(setup, chain, batches).run();
}

}  // namespace intaglio::collectives
