// What the launcher has done to this process.
#pragma once

#include <cstdint>

#include "intaglio/distributed.h"

namespace intaglio::collectives {

/// Where a process runs.
struct Seat {
  static Seat own();

  /// Hashes of the host's name, and of the set of cores that the process is bound to.
  std::uint64_t host = 0, cores = 0;
  std::int64_t pid = 0;
};

/// Unless told otherwise, mpirun binds each of two processes to one core, however many there are. This undoes such a
/// binding if it leaves this process less than its share, and says whether it has.
bool undo_default_binding();

/// Whether this is one of srun's processes, with no interface by which MPI is sure to find the others.
bool is_plain_srun();

/// Whether fewer processes are left on this host than the launcher has started. It says no where it cannot tell.
bool has_lost_a_sibling();

}  // namespace intaglio::collectives
