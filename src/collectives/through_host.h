#pragma once

#include <functional>
#include <vector>

#include "collectives/link.h"

namespace intaglio::collectives {

/// Where a transfer runs, if not on the host.
struct Gpu {
  /// A CUstream, whose context is current.
  void* stream = nullptr;
  /// Enqueues a copy. Either address may be the host's.
  std::function<void(std::byte* to, const std::byte* from, std::size_t bytes)> copy;
  /// Waits for the stream.
  std::function<void()> wait;
};

/// Carries a GPU's parcels by MPI, for processes that NCCL cannot join.
class ThroughHost final : public Link {
 public:
  ThroughHost(MpiLink& mpi, const Gpu& gpu) : mpi_(mpi), gpu_(gpu) {}

  void reduce(Parcels parcels) override;
  void broadcast(Parcels parcels) override;
  void exchange(Parcels sent, Parcels received) override;

 private:
  class Copies;

  MpiLink& mpi_;
  const Gpu& gpu_;
};

}  // namespace intaglio::collectives
