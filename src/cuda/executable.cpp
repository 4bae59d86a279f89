// A program on the GPU. Its first call launches kernel by kernel, and later ones replay a graph.
//
// A call returns as soon as its checks have passed and its results are there. The rest of a training step, which cannot
// fail, goes on while the host prepares and sends the next batch.
#include <mutex>

#include "base/memory.h"
#include "base/text.h"
#include "cuda/action.h"
#include "cuda/parcel.h"
#include "intaglio/interrupt.h"

namespace intaglio::cuda {
namespace {

/// A graph holds addresses, so there is one for each box and each place of a borrowed feed.
constexpr std::size_t kMostReplays = 8;
constexpr double kMostLaunchesInGraph = 50000;

class GpuProgram {
 public:
  GpuProgram(const Plan& plan, Workshop& workshop)
      : workshop_(workshop),
        driver_(workshop.device.driver()),
        ports_(ports_of(plan, workshop.options.is_resident)),
        table_(plan.buffers.size()),
        arena_bytes_(round_up(plan.arena_bytes, kDeviceAlignment)) {
    Assembler assembler(workshop.device, workshop.options.precision);
    actions_ = assembler.assemble(plan);
    for (int index = 0; index < std::ssize(plan.buffers); ++index) {
      const Buffer& buffer = plan.buffers[index];
      if (buffer.place == Place::Arena) in_arena_.emplace_back(index, buffer.offset);
      if (buffer.place == Place::Constant) constants_.emplace_back(index, assembler.constant(buffer.constant));
      if (buffer.place == Place::State && workshop.options.is_resident(buffer.name)) {
        StateUse& use = state_[buffer.name];
        use.buffers.push_back(index);
        use.is_written |= buffer.overwrites != kNone;
      }
    }
    tables_ = std::move(assembler).finish(workshop.options.threads);
    can_capture_ = workshop.graphs != Graphs::None && !actions_.needs_host && actions_.launches > 0 &&
                   actions_.launches <= kMostLaunchesInGraph;
  }

  std::size_t scratch_bytes() const { return actions_.scratch_bytes; }

  void run(const Invocation& invocation) {
    Workshop& w = workshop_;
    w.store.refresh();
    if (!is_bound_) bind();
    Parcel parcel(ports_, invocation, w, may_borrow_);
    std::byte* arena = w.reserve(w.arena, arena_bytes_ + scratch_bytes(), "the activations",
                                 "Set memory_limit to less than that, or feed smaller batches.");
    const bool returns_early = parcel.last_step() + 1 < std::ssize(actions_.steps) && !written_.empty() &&
                               !actions_.needs_host && invocation.seconds.empty();
    while (marks_.size() <= invocation.seconds.size() && !invocation.seconds.empty()) {
      marks_.push_back(w.device.own(driver_.make_event(true)));
    }
    Stream transfers = returns_early ? w.side_stream.get() : w.stream.get();
    if (returns_early && w.is_at_work) w.box = 1 - w.box;

    parcel.send(transfers);
    if (returns_early) {
      driver_.record(w.uploaded.get(), transfers, false);
      driver_.wait(w.stream.get(), w.uploaded.get());
    }
    for (Store::Resident* resident : written_) resident->is_newer = true;
    launch({parcel, arena, invocation, returns_early});
    w.is_at_work = returns_early;
    if (returns_early) driver_.wait(transfers, w.ready.get());
    tables_.raise(parcel.receive(transfers));
    for (std::size_t i = 0; i < invocation.seconds.size(); ++i) {
      invocation.seconds[i] = driver_.seconds_between(marks_[i].get(), marks_[i + 1].get());
    }
  }

 private:
  struct StateUse {
    std::vector<int> buffers;
    bool is_written = false;
  };
  struct Call {
    const Parcel& parcel;
    std::byte* arena;
    const Invocation& invocation;
    bool returns_early;
  };

  /// Not before the first run, so that a plan can be made for what would not fit.
  void bind() {
    Names names;
    for (const auto& [name, use] : state_) names.push_back(name);
    const std::vector<Store::Resident*> residents = workshop_.store.hold_state(*workshop_.options.state, names);
    workshop_.store.hold_constants(tables_.constants);
    for (auto resident = residents.begin(); const auto& [name, use] : state_) {
      for (const int index : use.buffers) table_[index] = (*resident)->memory.get();
      if (use.is_written) written_.push_back(*resident);
      ++resident;
    }
    for (const auto& [index, constant] : constants_) table_[index] = tables_.constants[constant].second.get();
    is_bound_ = true;
  }

  void launch(const Call& call) {
    if (!can_capture_ || !std::exchange(has_run_, true)) return enqueue(call, false);
    std::vector<std::byte*> addresses{call.arena};
    for (std::size_t port = 0; port < ports_.size(); ++port) addresses.push_back(call.parcel.address(port));
    auto replay = replays_.find(addresses);
    if (replay == replays_.end()) {
      if (replays_.size() == kMostReplays) {
        replays_.clear();
        may_borrow_ = false;  // the feeds keep moving
      }
      try {
        replay =
            replays_.emplace(addresses, workshop_.device.capture(workshop_.stream.get(), [&] { enqueue(call, true); }))
                .first;
      } catch (const Error& error) {
        // Another thread spoils a capture if it waits for the whole GPU, so one failure proves nothing.
        can_capture_ = ++failed_captures_ < 3;
        if (!can_capture_) {
          workshop_.options.notice(
              text("kernels are launched one by one, since no CUDA graph could be made: {}", error.what()));
        }
        return enqueue(call, false);
      }
    }
    driver_.launch(replay->second.get(), workshop_.stream.get());
  }

  void enqueue(const Call& call, bool is_captured) {
    for (const auto& [index, offset] : in_arena_) table_[index] = call.arena + offset;
    for (std::size_t port = 0; port < ports_.size(); ++port) {
      for (const int index : ports_[port].buffers) table_[index] = call.parcel.address(port);
    }
    Stream stream = workshop_.stream.get();
    Branches branches(driver_, stream);
    const bool is_branched = is_captured && marks_.empty() && workshop_.graphs == Graphs::Branched;
    const Pass pass{workshop_.device,
                    stream,
                    tables_,
                    call.parcel.status(),
                    call.invocation.kept,
                    is_branched ? &branches : nullptr};
    for (int step = 0; step <= std::ssize(actions_.steps); ++step) {
      if (!marks_.empty()) driver_.record(marks_[step].get(), stream, is_captured);
      if (call.returns_early && step == call.parcel.last_step() + 1) {
        if (is_branched) branches.begin(call.parcel.awaited());
        driver_.record(workshop_.ready.get(), stream, is_captured);
      }
      if (step < std::ssize(actions_.steps)) actions_.steps[step].enqueue({table_, call.arena + arena_bytes_, pass});
    }
    if (is_branched) branches.join();
  }

  Workshop& workshop_;
  Driver& driver_;
  std::vector<Port> ports_;
  /// The address of each buffer.
  std::vector<std::byte*> table_;
  std::size_t arena_bytes_;
  Actions actions_;
  Tables tables_;
  std::vector<std::pair<int, std::size_t>> in_arena_, constants_;
  std::map<std::string, StateUse> state_;
  std::vector<Store::Resident*> written_;

  bool is_bound_ = false, has_run_ = false, can_capture_ = false, may_borrow_ = true;
  int failed_captures_ = 0;
  /// By the addresses that vary.
  std::map<std::vector<std::byte*>, std::shared_ptr<CUgraphExec_st>> replays_;
  /// For a profile: before each step, and after the last.
  std::vector<std::shared_ptr<CUevent_st>> marks_;
};

/// Calls take turns, so the program behind it may change as it learns.
class GpuExecutable final : public Executable {
 public:
  GpuExecutable(const Plan& plan, Workshop& workshop) : workshop_(workshop), program_(plan, workshop) {}
  ~GpuExecutable() override { workshop_.finish_quietly(); }

  std::size_t scratch_bytes() const override { return program_.scratch_bytes(); }

  void run(const Invocation& invocation) const override {
    InterruptCheck::poll();
    const std::scoped_lock lock(workshop_);
    try {
      program_.run(invocation);
    } catch (...) {
      workshop_.finish_quietly();  // before the caller frees what the GPU may still read
      throw;
    }
  }

 private:
  Workshop& workshop_;
  mutable GpuProgram program_;
};

}  // namespace

std::unique_ptr<Executable> make_executable(const Plan& plan, Workshop& workshop) {
  const std::scoped_lock context(workshop.device);
  return std::make_unique<GpuExecutable>(plan, workshop);
}

}  // namespace intaglio::cuda
