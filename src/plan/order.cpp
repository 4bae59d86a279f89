// List scheduling. Of the steps that can run, one that takes next to no memory goes first, and then one that frees as
// much as it takes; otherwise the graph's own order decides. An update waits, if it can, until it may go straight to
// the state.
#include <climits>
#include <queue>
#include <ranges>

#include "collectives/ops.h"
#include "plan/passes.h"

namespace intaglio {
namespace {

/// Results this small count as free, so that scalars and checks never hold an update back.
constexpr std::int64_t kNegligibleBytes = 4096;

class Scheduler {
 public:
  explicit Scheduler(const Plan& plan) : plan_(plan), buffers_(plan.buffers.size()), steps_(plan.steps.size()) {
    for (int step = 0; step < std::ssize(steps_); ++step) {
      for (const Access& output : plan.steps[step].outputs) buffers_[output.buffer].writer = step;
      for (const Access& input : plan.steps[step].inputs) {
        BufferState& buffer = buffers_[input.buffer];
        if (!buffer.readers.empty() && buffer.readers.back() == step) continue;
        buffer.readers.push_back(step);
        ++buffer.reads_left;
        steps_[step].reads.push_back(input.buffer);
        if (buffer.writer != kNone) ++steps_[step].inputs_missing;
      }
      if (plan.steps[step].is_check()) ++checks_left_;
      if (plan.steps[step].node && plan.steps[step].node->is(op::Commit)) commit_ = step;
    }
    for (const auto [state, value] : plan.updates) {
      buffers_[value].state = state;
      buffers_[state].updater = buffers_[value].writer;
    }
    find_preludes();
    find_senders();
  }

  std::vector<int> order() {
    for (int step = 0; step < std::ssize(steps_); ++step) offer(step);
    std::vector<int> result;
    while (!ready_.empty()) {
      const int step = ready_.top().second;
      ready_.pop();
      if (std::exchange(steps_[step].done, true)) continue;
      result.push_back(step);
      finish(step);
    }
    return postponed(result);
  }

 private:
  enum class Urgency : std::uint8_t { Sends, OnlyFrees, Frees, Grows, Waits };
  struct BufferState {
    int writer = kNone;
    std::vector<int> readers;
    int reads_left = 0;
    int state = kNone;    // for an update's value: the state that it replaces
    int updater = kNone;  // for state: the step that makes its next value
  };
  struct StepState {
    std::vector<int> reads;
    int inputs_missing = 0;
    bool done = false;
    bool is_prelude = false;
    bool sends = false;
  };

  /// What several updates read and no feed goes into, such as the optimizer's table of numbers, is made at once,
  /// however large it is. Otherwise every gradient would wait for it.
  void find_preludes() {
    std::vector<bool> is_fed(steps_.size());
    std::vector<bool> updates(steps_.size());
    for (const Plan::Update& update : plan_.updates) updates[buffers_[update.value].writer] = true;
    for (std::size_t step = 0; step < steps_.size(); ++step) {
      is_fed[step] = std::ranges::any_of(steps_[step].reads, [&](int input) {
        const int writer = buffers_[input].writer;
        return writer == kNone ? plan_.buffers[input].place == Place::Feed : is_fed[writer];
      });
    }
    for (std::size_t step = steps_.size(); step-- > 0;) {
      steps_[step].is_prelude =
          !is_fed[step] && std::ranges::any_of(plan_.steps[step].outputs, [&](const Access& output) {
            const std::vector<int>& readers = buffers_[output.buffer].readers;
            return std::ranges::count_if(readers, [&](int reader) { return updates[reader]; }) > 1 ||
                   std::ranges::any_of(readers, [&](int reader) { return steps_[reader].is_prelude; });
          });
    }
  }

  /// A gradient that other processes wait for is made at once too. What casts, copies or sends it goes before all else.
  void find_senders() {
    for (std::size_t step = steps_.size(); step-- > 0;) {
      const Step& own = plan_.steps[step];
      const bool is_awaited = std::ranges::any_of(own.outputs, [&](const Access& output) {
        const std::vector<int>& readers = buffers_[output.buffer].readers;
        return readers.size() == 1 && steps_[readers[0]].sends;
      });
      steps_[step].is_prelude |= is_awaited;
      steps_[step].sends = own.node ? own.node->is(op::StartReduce) : is_awaited && !own.body;
    }
  }

  std::int64_t arena_bytes(int index) const {
    const Buffer& buffer = plan_.buffers[index];
    return buffer.place == Place::Arena && buffers_[index].state == kNone ? static_cast<std::int64_t>(buffer.bytes) : 0;
  }

  /// Moves each step whose results outweigh its operands down to their first reader. So the gradient of an embedding
  /// that is tied to the head does not lie there throughout the backward pass.
  std::vector<int> postponed(const std::vector<int>& order) const {
    std::vector<std::pair<int, int>> places(order.size());
    for (int time = 0; time < std::ssize(order); ++time) places[order[time]] = {time, time};
    for (const int step : order | std::views::reverse) {
      int latest = INT_MAX;
      std::int64_t growth = 0;
      for (const Access& output : plan_.steps[step].outputs) {
        growth += arena_bytes(output.buffer);
        for (const int reader : buffers_[output.buffer].readers) latest = std::min(latest, places[reader].first);
        if (buffers_[output.buffer].state != kNone) latest = places[step].first;
      }
      for (const int input : steps_[step].reads) {
        growth -= 2 * arena_bytes(input);
        if (const int updater = buffers_[input].updater; updater != kNone) {
          latest = std::min(latest, places[updater].first);
        }
      }
      if (growth > kNegligibleBytes && latest != INT_MAX && !plan_.steps[step].is_check()) {
        places[step].first = std::max(latest, places[step].first);
      }
    }
    std::vector<int> result = order;
    std::ranges::sort(result, {}, [&](int step) { return places[step]; });
    return result;
  }

  Urgency urgency(int step) const {
    const std::vector<int>& reads = steps_[step].reads;
    std::int64_t growth = 0;
    for (const Access& output : plan_.steps[step].outputs) {
      const int state = buffers_[output.buffer].state;
      if (state != kNone && (checks_left_ > 0 || buffers_[state].reads_left > std::ranges::count(reads, state))) {
        return Urgency::Waits;
      }
      growth += arena_bytes(output.buffer);
    }
    if (steps_[step].sends) return Urgency::Sends;
    if (growth <= kNegligibleBytes || steps_[step].is_prelude) return Urgency::OnlyFrees;
    for (const int input : reads) growth -= buffers_[input].reads_left == 1 ? arena_bytes(input) : 0;
    return growth <= kNegligibleBytes ? Urgency::Frees : Urgency::Grows;
  }

  /// A step is offered again whenever its urgency may have risen; it never falls.
  void offer(int step) {
    if (step == commit_ && checks_left_ > 1) return;
    if (step != kNone && !steps_[step].done && steps_[step].inputs_missing == 0) ready_.emplace(urgency(step), step);
  }

  void finish(int step) {
    for (const int input : steps_[step].reads) {
      BufferState& buffer = buffers_[input];
      if (--buffer.reads_left > 1) continue;
      for (const int reader : buffer.readers) offer(reader);
      offer(buffer.updater);
    }
    for (const Access& output : plan_.steps[step].outputs) {
      for (const int reader : buffers_[output.buffer].readers) {
        --steps_[reader].inputs_missing;
        offer(reader);
      }
    }
    if (!plan_.steps[step].is_check()) return;
    if (--checks_left_ == 1) offer(commit_);
    if (checks_left_ == 0) {
      for (const Plan::Update& update : plan_.updates) offer(buffers_[update.state].updater);
    }
  }

  using Offer = std::pair<Urgency, int>;
  const Plan& plan_;
  std::vector<BufferState> buffers_;
  std::vector<StepState> steps_;
  int checks_left_ = 0;
  /// The check that speaks for all others to the other processes, and so comes last.
  int commit_ = kNone;
  std::priority_queue<Offer, std::vector<Offer>, std::greater<>> ready_;
};

}  // namespace

void order_steps(Plan& plan) {
  std::vector<Step> ordered;
  ordered.reserve(plan.steps.size());
  for (const int step : Scheduler(plan).order()) ordered.push_back(std::move(plan.steps[step]));
  plan.steps = std::move(ordered);
}

}  // namespace intaglio
