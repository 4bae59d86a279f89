// Decides which of a plan's regions are joined. On a GPU each launch costs as much as moving megabytes, and a thread
// can hold its share of a row, so far more is worth joining than the planner does for every back end.
#include "cuda/kernel_join.h"
#include "ir/op.h"

namespace intaglio::cuda {
namespace {

/// How far apart two steps may be. It keeps the work linear.
constexpr int kFarthestPartner = 48;

bool writes_buffer(const Step& step, int buffer) {
  return std::ranges::find(step.outputs, buffer, &Access::buffer) != step.outputs.end();
}

bool needs(const Step& step, const Step& other) {
  return std::ranges::any_of(step.inputs, [&](const Access& input) { return writes_buffer(other, input.buffer); });
}

/// The place of the last step that this one waits for.
int ready_at(const Step& step, const std::vector<int>& made_at) {
  int latest = kNone;
  for (const Access& input : step.inputs) latest = std::max(latest, made_at[input.buffer]);
  return latest;
}

/// The outputs of a region that `reader` reads, or all others.
Step part_for(const Step& step, const Step& reader, bool is_read) {
  return pruned(step, [&](const Access& output) { return reads_buffer(reader, output.buffer) == is_read; });
}

enum class Move : std::uint8_t { Before, After, Split };

/// Where each step between two goes if those are joined, or nothing if one has to stay between them. Of a small region,
/// the second may need only a part that can go first, as a loss's gradient needs the count of labels but not the loss.
std::optional<std::vector<Move>> moves_around(const Step& first, std::span<const Step> between, const Step& second) {
  std::vector<const Step*> waiting{&first};
  const auto waits = [&](const Step& step) {
    return std::ranges::any_of(waiting, [&](const Step* other) { return needs(step, *other); });
  };
  std::vector<Move> moves;
  for (const Step& step : between) {
    Move& move = moves.emplace_back(waits(step) ? Move::After : Move::Before);
    if (move == Move::Before) continue;
    if (needs(second, step)) {
      const bool is_small = !step.node && element_count(step.region.shape) < element_count(second.region.shape);
      if (!is_small || waits(part_for(step, second, true))) return {};
      move = Move::Split;
    }
    waiting.push_back(&step);
  }
  return moves;
}

class Joiner {
 public:
  explicit Joiner(Plan& plan) : plan_(plan), is_root_(plan.buffers.size()), is_update_(plan.buffers.size()) {
    for (std::size_t i = 0; i < is_root_.size(); ++i) is_root_[i] = plan.buffers[i].place != Place::Arena;
    for (const Plan::Update& update : plan.updates) is_root_[update.value] = is_update_[update.value] = true;
    for (Step& step : plan.steps) {
      const bool is_optimizer = step.node && (step.node->is(op::SgdUpdate) || step.node->is(op::AdamUpdate));
      if (!step.node || (is_region(*step.node) && !is_optimizer)) step = as_region(step);
    }
  }

  void repeat_chains() {
    const std::vector<std::vector<Step*>> readers = find_readers();
    for (const Step& step : plan_.steps) {
      for (const Access& output : step.outputs) {
        if (step.node || element_count(step.region.shape) == 0 || output.layout.shape != step.region.shape) continue;
        const std::vector<Step*>& all = readers[output.buffer];
        const bool is_near = step.outputs.size() == 1 && all.size() == 1 && all[0] - &step <= kFarthestPartner;
        repeat_in_readers(pruned(step, [&](const Access& each) { return &each == &output; }), all,
                          is_root_[output.buffer] ? Storing::Needed
                          : is_near               ? Storing::Pointless
                                                  : Storing::Optional);
      }
    }
  }

  /// A reduction whose operands are long since ready, as for a bias's gradient, moves up to where they are made.
  void raise_reductions() {
    std::vector<int> made_at(plan_.buffers.size(), kNone);
    std::vector<std::vector<Step>> at(plan_.steps.size());
    for (int own = 0; own < std::ssize(at); ++own) {
      Step& step = plan_.steps[own];
      const int ready = ready_at(step, made_at);
      const bool rises =
          ready != kNone && own - ready > kFarthestPartner / 2 && std::ranges::any_of(step.region.code, is_reduction);
      for (const Access& output : step.outputs) made_at[output.buffer] = rises ? ready : own;
      at[rises ? ready : own].push_back(std::move(step));
    }
    plan_.steps.clear();
    for (std::vector<Step>& steps : at) std::ranges::move(steps, std::back_inserter(plan_.steps));
  }

  /// Each step joins the latest that it can, of those whose outputs or large inputs it reads.
  void join_neighbours() {
    std::vector<Step> done;
    for (Step& step : plan_.steps) {
      done.push_back(std::move(step));
      for (int at = static_cast<int>(done.size()) - 1; at != kNone;) at = join_earlier(done, at);
    }
    plan_.steps = std::move(done);
  }

  void take_padded_rows() {
    const std::vector<std::vector<Step*>> readers = find_readers();
    for (Step& step : plan_.steps) {
      std::vector<const Step*> only;
      for (const auto& [buffer, dtype, layout, priority] : step.outputs) {
        only.push_back(readers[buffer].size() == 1 && !is_root_[buffer] ? readers[buffer][0] : nullptr);
      }
      std::optional<Step> padded = step.node ? std::nullopt : over_padded_rows(plan_, step, only);
      if (!padded) continue;
      for (const Access& output : step.outputs) {
        if (!writes_buffer(*padded, output.buffer)) *readers[output.buffer][0] = {};
      }
      step = std::move(*padded);
    }
  }

  /// A concat joins the maker of its latest part, so all its other parts are there.
  void take_concats() {
    std::vector<int> made_at(plan_.buffers.size(), kNone);
    for (int own = 0; own < std::ssize(plan_.steps); ++own) {
      Step& step = plan_.steps[own];
      for (const Access& output : step.outputs) made_at[output.buffer] = own;
      const int latest = step.node && step.node->is(op::Concat) ? ready_at(step, made_at) : kNone;
      if (latest == kNone || own - latest > kFarthestPartner) continue;
      Step& maker = plan_.steps[latest];
      if (maker.node || updates_state(maker) || updates_state(step)) continue;
      if (std::optional<Step> both = with_concat(maker, step)) {
        made_at[step.outputs[0].buffer] = latest;
        maker = std::move(*both);
        step = {};
      }
    }
  }

  void drop_unread_outputs() {
    std::vector<bool> is_read = is_root_;
    for (std::size_t i = plan_.steps.size(); i-- > 0;) {
      Step& step = plan_.steps[i];
      if (!step.node) step = pruned(step, [&](const Access& output) { return is_read[output.buffer]; });
      for (const Access& input : step.inputs) is_read[input.buffer] = true;
    }
    std::erase_if(plan_.steps, [](const Step& step) { return !step.node && step.outputs.empty(); });
  }

 private:
  std::vector<std::vector<Step*>> find_readers() const {
    std::vector<std::vector<Step*>> readers(plan_.buffers.size());
    for (Step& reader : plan_.steps) {
      for (const Access& input : reader.inputs) {
        std::vector<Step*>& known = readers[input.buffer];
        if (known.empty() || known.back() != &reader) known.push_back(&reader);
      }
    }
    return readers;
  }

  bool updates_state(const Step& step) const {
    return std::ranges::any_of(step.outputs, [&](const Access& output) { return is_update_[output.buffer]; });
  }

  /// Such as the state that a loop's trip keeps for its gradient. It is not worth a launch of its own.
  bool copies_to_result(const Step& step) const {
    return only_copies(step.region) && plan_.buffers[step.outputs[0].buffer].place == Place::Result;
  }

  bool are_partners(const Step& first, const Step& second) const {
    // An update that ran early would have to be copied to its state. That is worth it only for running statistics.
    const bool is_of_totals = element_count(second.region.shape) < element_count(first.region.shape);
    if (first.node || ((updates_state(first) || updates_state(second)) && !is_of_totals)) return false;
    const bool one_rides_along = copies_to_result(first) || copies_to_result(second);
    if (one_rides_along && first.region.shape == second.region.shape) return true;
    return std::ranges::any_of(second.inputs, [&](const Access& input) {
      return writes_buffer(first, input.buffer) ||
             (reads_buffer(first, input.buffer) && !is_broadcast(input, second.region.shape) && !is_of_totals);
    });
  }

  /// Gives the place of the joined step, if there is one.
  int join_earlier(std::vector<Step>& steps, int second) const {
    for (int first = second - 1; !steps[second].node && first >= std::max(0, second - kFarthestPartner); --first) {
      if (!are_partners(steps[first], steps[second])) continue;
      const std::span between = std::span(steps).subspan(first + 1, second - first - 1);
      const std::optional<std::vector<Move>> moves = moves_around(steps[first], between, steps[second]);
      std::optional<Step> both = moves ? joined_regions(steps[first], steps[second]) : std::nullopt;
      if (!both) continue;

      std::vector<Step> before;
      std::vector<Step> after{std::move(*both)};
      for (std::size_t i = 0; i < between.size(); ++i) {
        if ((*moves)[i] == Move::Split) {
          before.push_back(part_for(between[i], steps[second], true));
          between[i] = part_for(between[i], steps[second], false);
        }
        ((*moves)[i] == Move::Before ? before : after).push_back(std::move(between[i]));
      }
      const int place = first + static_cast<int>(before.size());
      std::ranges::move(after, std::back_inserter(before));
      steps.insert(steps.erase(steps.begin() + first, steps.begin() + second + 1), std::move_iterator(before.begin()),
                   std::move_iterator(before.end()));
      return place;
    }
    return kNone;
  }

  Plan& plan_;
  std::vector<bool> is_root_;
  std::vector<bool> is_update_;
};

}  // namespace

void join_regions(Plan& plan) {
  Joiner joiner(plan);
  joiner.repeat_chains();
  joiner.drop_unread_outputs();
  joiner.raise_reductions();
  joiner.join_neighbours();
  joiner.drop_unread_outputs();
  joiner.take_padded_rows();
  joiner.take_concats();
  joiner.drop_unread_outputs();
}

}  // namespace intaglio::cuda
