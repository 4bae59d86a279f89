// What carries bytes between processes. The libraries in mpi/ and cuda/driver/ implement it.
#pragma once

#include <cstddef>
#include <span>
#include <string>

namespace intaglio::collectives {

/// A stretch of memory, and the process that it goes to or comes from.
struct Parcel {
  std::byte* data = nullptr;
  std::size_t bytes = 0;
  int process = 0;
  /// For sums. Otherwise its elements are float32.
  bool holds_doubles = false;
};
using Parcels = std::span<const Parcel>;

class Link {
 public:
  Link() = default;
  Link(const Link&) = delete;
  Link& operator=(const Link&) = delete;
  virtual ~Link() = default;

  // For these two, all processes give the same list.
  /// Each parcel's process gets the sum over all processes, in place.
  virtual void reduce(Parcels parcels) = 0;
  /// Each parcel goes from its process to all others.
  virtual void broadcast(Parcels parcels) = 0;
  /// Between two processes, parcels arrive in the order in which they are sent.
  virtual void exchange(Parcels sent, Parcels received) = 0;
};

/// Its calls return once they are done, and sleep while they wait.
class MpiLink : public Link {
 public:
  virtual void all_gather(const void* own, void* all, std::size_t bytes) = 0;
  /// Ends MPI, unless that is another library's task.
  virtual void finalize() = 0;

  int index = 0, count = 1;
};

struct MpiHooks {
  /// Called first thing when anyone ends MPI.
  void (*on_finalize)();
  /// Called now and then during a long wait.
  void (*on_delay)();
};
/// Starts MPI, unless another library has.
using OpenMpiLink = MpiLink*(MpiHooks hooks);

/// Its calls only enqueue their work.
class NcclLink : public Link {
 public:
  /// A name for a new group. One process makes it, and all join it.
  virtual std::string new_name() = 0;
  virtual void join(const std::string& name, int index, int count) = 0;

  void* stream = nullptr;
};
using OpenNcclLink = NcclLink*();

}  // namespace intaglio::collectives
