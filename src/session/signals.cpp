#include "session/signals.h"

#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <cstdint>
#include <ctime>
#include <mutex>
#include <tuple>

namespace intaglio {
namespace {

constexpr std::array kDeferred{SIGINT, SIGTERM};

struct Deferral {
  std::mutex mutex;
  int holders = 0;
  pid_t process = 0;
  std::array<struct sigaction, kDeferred.size()> usual{};
  std::atomic<int> signal = 0;
  std::atomic<std::int64_t> milliseconds = 0;

  void restore() const {
    for (std::size_t i = 0; i < kDeferred.size(); ++i) sigaction(kDeferred[i], &usual[i], nullptr);
  }
};
constinit Deferral deferral;  // NOLINT(cppcoreguidelines-avoid-non-const-global-variables): as signals are

void note_signal(int signal) {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC, &now);
  const std::int64_t milliseconds = (now.tv_sec * 1000) + (now.tv_nsec / 1'000'000);
  if (std::int64_t never = 0; deferral.milliseconds.compare_exchange_strong(never, milliseconds)) {
    deferral.signal = signal;
  }
  // Launchers pass a signal on to a process that has had it already. And a loader's forked workers inherit this
  // handler.
  if (milliseconds - deferral.milliseconds < 1000 && getpid() == deferral.process) return;
  deferral.restore();
  std::ignore = raise(signal);
}

}  // namespace

DeferredSignals::DeferredSignals() {
  const std::scoped_lock lock(deferral.mutex);
  if (deferral.holders++ > 0) return;
  deferral.process = getpid();
  deferral.signal = 0;
  deferral.milliseconds = 0;
  struct sigaction noting{};
  noting.sa_handler = note_signal;
  noting.sa_flags = SA_RESTART;
  for (std::size_t i = 0; i < kDeferred.size(); ++i) sigaction(kDeferred[i], nullptr, &deferral.usual[i]);
  for (std::size_t i = 0; i < kDeferred.size(); ++i) {
    if (deferral.usual[i].sa_handler != SIG_IGN) sigaction(kDeferred[i], &noting, nullptr);
  }
}

DeferredSignals::~DeferredSignals() {
  const std::scoped_lock lock(deferral.mutex);
  if (--deferral.holders == 0) deferral.restore();
}

int DeferredSignals::caught() { return deferral.signal; }

}  // namespace intaglio
