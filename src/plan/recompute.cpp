// Plays the plan with a budget, as Dynamic Tensor Rematerialization (Kirisame et al., 2021) plays a program: when
// memory runs out a buffer is dropped, and when it is needed its step runs again. Here the future is known, so a buffer
// is judged by how long it would be away, and whatever its step will need is held for it.
#include "plan/recompute.h"

#include <array>
#include <climits>
#include <cmath>
#include <queue>

#include "base/layout.h"

namespace intaglio {
namespace {

constexpr int kNever = INT_MAX;
// Past these multiples of the plan's own, a budget counts as too small.
constexpr double kMostCost = 3;
constexpr std::size_t kMostSteps = 6;
/// Bounds the search for the steps that dropping one buffer would bring back.
constexpr std::size_t kMostRevived = 200;

/// How buffers are judged. No one way is best for all graphs, and the first is the safest.
struct Judgement {
  /// Of the waiting work beside a buffer, against the work that dropping it adds.
  double neighbour_weight;
  /// The power of the time for which it would be away.
  double time_power;
};
constexpr std::array<Judgement, 5> kJudgements{{{0.3, 1}, {0, 1}, {0.05, 0.3}, {0.3, 0}, {0, 0}}};

/// Connected sets of the steps that wait to be repeated, with their costs. They never split, which errs on the high
/// side.
class Stretches {
 public:
  int add(double cost) {
    sets_.push_back({static_cast<int>(sets_.size()), cost});
    return sets_.back().parent;
  }
  int find(int set) {
    while (sets_[set].parent != set) set = sets_[set].parent = sets_[sets_[set].parent].parent;
    return set;
  }
  void join(int first, int second) {
    first = find(first);
    second = find(second);
    if (first != second) sets_[sets_[first].parent = second].cost += sets_[first].cost;
  }
  double& cost(int set) { return sets_[find(set)].cost; }

 private:
  struct Set {
    int parent;
    double cost;
  };
  std::vector<Set> sets_;
};

class Simulation {
 public:
  Simulation(const Dataflow& flow, std::size_t budget, Judgement judgement)
      : flow_(flow), budget_(budget), judgement_(judgement), buffers_(flow.items.size()), repeats_(flow.tasks.size()) {}

  std::optional<Itinerary> play() && {
    for (; now_ < std::ssize(flow_.tasks); ++now_) {
      if (!run_with_inputs()) return std::nullopt;
      if (now_ > flow_.turn) continue;
      for (const int input : flow_.tasks[now_].inputs) obey_hint(input);
      for (const int output : flow_.tasks[now_].outputs) obey_hint(output);
    }
    return std::move(itinerary_);
  }

 private:
  struct Held {
    bool is_present = false;
    int locks = 0;
    std::size_t reads_done = 0;
    /// The steps that will read it when they are repeated.
    std::vector<int> waiting;
    /// Of its entry among the candidates; negative if it has none.
    double score = -1;
  };
  struct Repeat {
    /// The step before which it must have run.
    int due = kNever;
    int stretch = kNone;
    int last_search = 0;
  };

  bool is_missing(int buffer) const { return !buffers_[buffer].is_present && !flow_.items[buffer].is_slight; }

  int due(int buffer) const {
    const Held& held = buffers_[buffer];
    const std::vector<int>& readers = flow_.items[buffer].readers;
    int time = held.reads_done < readers.size() ? readers[held.reads_done] : kNever;
    for (const int step : held.waiting) time = std::min(time, repeats_[step].due);
    return time;
  }

  /// Runs the present step, after the repeats that it needs.
  bool run_with_inputs() {
    struct Frame {
      int step;
      std::vector<int> fetched;
    };
    for (std::vector<Frame> stack{{now_}}; !stack.empty();) {
      // The latest input first, since making it tends to make the others.
      int missing = kNone;
      for (const int input : flow_.tasks[stack.back().step].inputs) {
        if (is_missing(input) && (missing == kNone || flow_.items[input].maker > flow_.items[missing].maker)) {
          missing = input;
        }
      }
      if (missing != kNone) {
        ++buffers_[stack.back().fetched.emplace_back(missing)].locks;
        stack.push_back({flow_.items[missing].maker});
        continue;
      }
      for (const int input : stack.back().fetched) --buffers_[input].locks;
      run(stack.back().step);
      stack.pop_back();
      if (itinerary_.cost > kMostCost * flow_.cost || itinerary_.steps.size() > kMostSteps * flow_.tasks.size()) {
        return false;
      }
    }
    return true;
  }

  void run(int step) {
    const Dataflow::Task& task = flow_.tasks[step];
    itinerary_.steps.push_back(step);
    itinerary_.cost += task.cost;
    if (std::exchange(repeats_[step].due, kNever) != kNever) stretches_.cost(repeats_[step].stretch) -= task.cost;
    std::vector<int> locked = task.inputs;
    for (const int input : task.inputs) {
      step == now_ ? ++buffers_[input].reads_done : std::erase(buffers_[input].waiting, step);
    }
    for (const int output : task.outputs) {
      if (!std::exchange(buffers_[output].is_present, true)) used_ += flow_.items[output].bytes;
      // An input that an output may overwrite is as good as read already. The one needed last is best.
      int spare = kNone;
      for (const auto& [written, read] : task.overwrites) {
        if (written == output && contains(locked, read) && (spare == kNone || due(read) > due(spare))) spare = read;
      }
      if (spare != kNone) let_go(spare);
      std::erase(locked, spare);
      locked.push_back(output);
    }
    for (const int buffer : locked) ++buffers_[buffer].locks;
    while (used_ > std::max(budget_, itinerary_.peak) && drop_best()) {
    }
    itinerary_.peak = std::max(itinerary_.peak, used_);
    for (const int buffer : locked) {
      --buffers_[buffer].locks;
      let_go(buffer);
    }
  }

  /// Frees a buffer that nothing needs, and makes any other a candidate for dropping.
  void let_go(int buffer) {
    Held& held = buffers_[buffer];
    if (held.waiting.empty() && held.reads_done == flow_.items[buffer].readers.size()) {
      release(buffer);
    } else if (!flow_.items[buffer].is_slight && held.score != 0) {
      candidates_.emplace(held.score = 0, buffer);
    }
  }

  void release(int buffer) {
    if (std::exchange(buffers_[buffer].is_present, false)) used_ -= flow_.items[buffer].bytes;
  }

  void obey_hint(int buffer) {
    const Dataflow::Item& item = flow_.items[buffer];
    const bool is_forced = flow_.tasks[item.maker].is_forced && !item.is_slight && buffers_[buffer].is_present;
    if (is_forced && due(buffer) > flow_.turn && std::isfinite(score(buffer))) drop(buffer);
  }

  /// Scores seldom fall while a buffer lies unused, so only the best candidate's has to be brought up to date.
  bool drop_best() {
    constexpr double kCloseEnough = 1.05;
    while (!candidates_.empty()) {
      const auto [old_score, buffer] = candidates_.top();
      candidates_.pop();
      Held& held = buffers_[buffer];
      if (held.score != old_score) continue;
      held.score = -1;
      const double found = held.is_present && held.locks == 0 ? score(buffer) : INFINITY;
      if (!std::isfinite(found)) continue;
      if (candidates_.empty() || found <= candidates_.top().first * kCloseEnough) {
        drop(buffer);
        return true;
      }
      candidates_.emplace(held.score = found, buffer);
    }
    return false;
  }

  /// The work that dropping a buffer adds, over the memory that it frees and for how long. The waiting work beside it
  /// counts too, or one stretch would grow until it did not fit when its turn came.
  double score(int buffer) {
    const int time = due(buffer);
    const double away = time - now_ + 0.5;
    const double area = static_cast<double>(flow_.items[buffer].bytes) * away;
    double held_longer = 0;
    double cost = 1;
    std::vector<int> beside;
    for (const int step : buffers_[buffer].waiting) beside.push_back(stretches_.find(repeats_[step].stretch));
    std::vector<int> revived{flow_.items[buffer].maker};
    ++searches_;
    for (std::size_t next = 0; next < revived.size(); ++next) {
      const Dataflow::Task& task = flow_.tasks[revived[next]];
      if (const Repeat& repeat = repeats_[revived[next]]; repeat.due != kNever) {
        beside.push_back(stretches_.find(repeat.stretch));
        continue;
      }
      if (task.expiry < time || next == kMostRevived) return INFINITY;
      cost += task.cost;
      for (const int input : task.inputs) {
        const Dataflow::Item& item = flow_.items[input];
        if (is_missing(input)) {
          if (std::exchange(repeats_[item.maker].last_search, searches_) != searches_) revived.push_back(item.maker);
        } else if (buffers_[input].waiting.empty()) {
          held_longer += static_cast<double>(item.bytes) * std::max(time - std::max(item.readers.back(), now_), 0);
        }
      }
    }
    std::ranges::sort(beside);
    beside.erase(std::ranges::unique(beside).begin(), beside.end());
    for (const int stretch : beside) cost += judgement_.neighbour_weight * std::max(stretches_.cost(stretch), 0.0);
    return cost / std::max(area - held_longer, area / 16) * std::pow(away, 1 - judgement_.time_power);
  }

  void drop(int buffer) {
    const int time = due(buffer);
    release(buffer);
    // Pairs of a step to repeat, and one that waits for it.
    std::vector<std::pair<int, int>> wanted{{flow_.items[buffer].maker, kNone}};
    for (const int reader : buffers_[buffer].waiting) wanted.emplace_back(flow_.items[buffer].maker, reader);
    while (!wanted.empty()) {
      const auto [step, reader] = wanted.back();
      wanted.pop_back();
      Repeat& repeat = repeats_[step];
      const Dataflow::Task& task = flow_.tasks[step];
      if (repeat.due == kNever) repeat.stretch = stretches_.add(task.cost);
      if (reader != kNone) stretches_.join(repeat.stretch, repeats_[reader].stretch);
      if (repeat.due <= time) continue;
      for (const int input : task.inputs) {
        if (repeat.due == kNever && !flow_.items[input].is_slight) buffers_[input].waiting.push_back(step);
        if (is_missing(input)) wanted.emplace_back(flow_.items[input].maker, step);
      }
      repeat.due = time;
    }
  }

  using Candidate = std::pair<double, int>;
  const Dataflow& flow_;
  std::size_t budget_;
  Judgement judgement_;
  std::vector<Held> buffers_;
  std::vector<Repeat> repeats_;
  Stretches stretches_;
  std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> candidates_;
  Itinerary itinerary_;
  std::size_t used_ = 0;
  int now_ = 0;
  int searches_ = 0;
};

}  // namespace

std::optional<Itinerary> itinerary_within(const Dataflow& flow, std::size_t budget) {
  return Simulation(flow, budget, kJudgements[0]).play();
}

std::optional<Itinerary> cheapest_within(const Dataflow& flow, std::size_t budget) {
  constexpr std::size_t kMostTasks = 4000;
  std::optional<Itinerary> best = itinerary_within(flow, budget);
  if (!best || flow.tasks.size() > kMostTasks) return best;
  const auto rank = [&](const Itinerary& each) { return std::pair(std::max(each.peak, budget), each.cost); };
  for (const Judgement judgement : std::span(kJudgements).subspan(1)) {
    std::optional<Itinerary> other = Simulation(flow, budget, judgement).play();
    if (other && rank(*other) < rank(*best)) best = std::move(other);
  }
  return best;
}

}  // namespace intaglio
