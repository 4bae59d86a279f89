#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

namespace intaglio {

/// The cores that this process may use, by its affinity and its cgroup's quota.
int available_cores();

/// Threads that share out numbered tasks. They spin briefly between jobs, then sleep.
class ThreadPool {
 public:
  explicit ThreadPool(int threads);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  int size() const { return size_; }

  /// Calls `work(task, thread)` for every task, and returns when all are done. `work` must not throw.
  /// The caller is thread 0. It works alone while the pool is busy with another caller's job.
  template <class Work>
  void for_each(std::int64_t tasks, const Work& work) {
    run(tasks, &work,
        [](const void* erased, std::int64_t task, int thread) { (*static_cast<const Work*>(erased))(task, thread); });
  }

 private:
  using Call = void (*)(const void* work, std::int64_t task, int thread);
  class Team;

  void run(std::int64_t tasks, const void* work, Call call);
  void forget_threads_lost_to_fork();

  int size_;
  std::atomic<bool> busy_ = false;
  std::unique_ptr<Team> team_;
};

}  // namespace intaglio
