#pragma once

#include <atomic>
#include <optional>
#include <utility>

#include "collectives/courier.h"
#include "collectives/launch.h"
#include "collectives/through_host.h"
#include "intaglio/attributes.h"

namespace intaglio::collectives {

/// The processes of the job, as one of them sees them.
///
/// Before any bytes move, the processes meet: each says what it is about to do. One that has failed says that instead,
/// and so does one that is ending. Unless all say the same, all throw. So no process waits for what will never come,
/// a slow one is given all the time that it needs, and after an error the processes are still in step.
class Group {
 public:
  using Move = std::function<void(Link&)>;

  /// While it lives, it completes "process 1 is". Further lines are facts on which the processes must agree.
  class Topic {
   public:
    Topic(Group& group, std::string topic) : group_(group), outer_(std::exchange(group.topic_, std::move(topic))) {}
    Topic(const Topic&) = delete;
    Topic& operator=(const Topic&) = delete;
    ~Topic() { group_.topic_ = std::move(outer_); }

   private:
    Group& group_;
    std::string outer_;
  };

  /// The first call starts MPI.
  static Group& world();

  int index() const { return mpi_->index; }
  int count() const { return mpi_->count; }
  /// Among the processes on this host.
  int local_index() const { return local_index_; }
  /// The processes that are bound to the same cores, this one included.
  int core_sharers() const { return core_sharers_; }
  bool was_unbound() const { return was_unbound_; }

  /// Runs `work`, and throws in all processes if it does so in any.
  void together(std::string topic, const std::function<void()>& work);
  /// `fact` completes "process 1 has".
  void agree(std::string_view fact);
  std::int64_t meetings() const { return meetings_; }

  /// These two need the processes to agree on `what` first. `post` returns at once, and `wait` waits for its moves.
  void run(std::string_view what, const Move& move, const Gpu* gpu = nullptr);
  void post(std::string_view what, Move move);
  void wait() { courier_.wait(); }

  // What each process gives, in their order.
  Names gather(std::string_view what, const std::string& own);
  Reals gather(std::string_view what, const Reals& own);

 private:
  Group();

  /// What each process says, or nothing if all say the same.
  Names hear(const std::string& own);
  Names texts_of_all(const std::string& own);
  std::string report_on(std::string_view fact) const;
  void meet(const std::string& report);
  void report_failure();
  void end(int exit_status);
  void leave();
  void check_neighbours() const;
  NcclLink* join_gpus();

  /// It comes first, for threads inherit the binding.
  bool was_unbound_ = undo_default_binding();
  MpiLink* mpi_ = nullptr;
  /// Set at the first move between GPUs. Null if NCCL cannot join them.
  std::optional<NcclLink*> nccl_;
  Courier courier_;
  std::vector<Seat> seats_;
  /// The other processes on this host that can be watched.
  std::vector<int> neighbours_;
  int local_index_ = 0, core_sharers_ = 0;

  std::string topic_;
  std::atomic<std::int64_t> meetings_ = 0;
  /// The last failure that all processes know of.
  std::exception_ptr known_failure_;
  bool has_left_ = false;
};

}  // namespace intaglio::collectives
