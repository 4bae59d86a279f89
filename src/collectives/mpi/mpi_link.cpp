// Collectives as direct messages. Each parcel is summed by one process, so all get the same bits, and no process moves
// more bytes than in a ring.
#include <dlfcn.h>
#include <mpi.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <thread>
#include <vector>

#include "collectives/link.h"
#include "intaglio/error.h"

// NOLINTBEGIN(bugprone-casting-through-void): Open MPI's constants are macros that do
namespace intaglio::collectives {
namespace {

/// Calls go to the MPI that the process has already, and Open MPI's handles mean nothing to the others.
void refuse_another_kind() {
#ifdef OPEN_MPI
  constexpr bool kIsOpenMpi = true;
#else
  constexpr bool kIsOpenMpi = false;
#endif
  Dl_info loaded{};
  const bool has_open_mpi = dlsym(RTLD_DEFAULT, "ompi_mpi_comm_world") != nullptr;
  if (dladdr(dlsym(RTLD_DEFAULT, "PMPI_Initialized"), &loaded) == 0 || has_open_mpi == kIsOpenMpi) return;
  throw OptionError(std::string("this process has loaded ") + loaded.dli_fname +
                    ", but intaglio was built for another kind of MPI, " INTAGLIO_MPI_LIBRARY
                    ". All that uses MPI, such as mpi4py, must use the same one.");
}

void* address_in_mpi(const char* name) {
  static void* const library = [] {
    refuse_another_kind();
    // The search path comes first, as it would for a linked program. MPI's own plugins need its symbols to be global.
    for (const char* path : {std::strrchr(INTAGLIO_MPI_LIBRARY, '/') + 1, INTAGLIO_MPI_LIBRARY}) {
      if (void* handle = dlopen(path, RTLD_NOW | RTLD_GLOBAL)) return handle;
    }
    throw OptionError("training on several processes needs " INTAGLIO_MPI_LIBRARY
                      ", which cannot be loaded. Install it, or build intaglio against the MPI that is here.");
  }();
  void* address = dlsym(RTLD_DEFAULT, name);
  address = address ? address : dlsym(library, name);
  if (!address) throw OptionError(std::string("the MPI library lacks ") + name);
  return address;
}

#define INTAGLIO_MPI(name)                              \
  reinterpret_cast<decltype(&(name))>([] {              \
    static void* const address = address_in_mpi(#name); \
    return address;                                     \
  }())

// Open MPI's constants are the addresses of objects in its library.
#ifdef OMPI_PREDEFINED_GLOBAL
#undef OMPI_PREDEFINED_GLOBAL
#define OMPI_PREDEFINED_GLOBAL(type, name) static_cast<type>(static_cast<void*>(INTAGLIO_MPI(name)))
#endif

/// What arrives is added while it is still in the cache, and a wait can tell that things are moving.
constexpr std::size_t kChunkBytes = 512 << 10;

template <class Use>
void in_chunks(Parcel parcel, const Use& use) {
  for (std::size_t at = 0; at < parcel.bytes; at += kChunkBytes) {
    use(parcel.data + at, std::min(kChunkBytes, parcel.bytes - at));
  }
}

class Mpi final : public MpiLink {
 public:
  explicit Mpi(MpiHooks hooks) : hooks_(hooks) {
    int has_ended = 0;
    INTAGLIO_MPI(MPI_Finalized)(&has_ended);
    if (has_ended != 0) throw OptionError("MPI has been finalized, so the processes cannot train together");
    INTAGLIO_MPI(MPI_Initialized)(&was_started_);
    int level = 0;
    if (was_started_ == 0) INTAGLIO_MPI(MPI_Init_thread)(nullptr, nullptr, MPI_THREAD_MULTIPLE, &level);
    Requests requests(1);
    INTAGLIO_MPI(MPI_Comm_idup)(MPI_COMM_WORLD, &world_, requests.data());
    wait(requests);
    INTAGLIO_MPI(MPI_Comm_set_errhandler)(world_, MPI_ERRORS_ARE_FATAL);
    INTAGLIO_MPI(MPI_Comm_rank)(world_, &index);
    INTAGLIO_MPI(MPI_Comm_size)(world_, &count);

    // MPI_Finalize starts by deleting the attributes of MPI_COMM_SELF.
    const auto on_delete = [](MPI_Comm, int, void* self, void*) {
      static_cast<Mpi*>(self)->is_ending_ = true;
      static_cast<Mpi*>(self)->hooks_.on_finalize();
      return MPI_SUCCESS;
    };
    const auto on_copy = [](MPI_Comm, int, void*, void*, void*, int* copies) { return *copies = 0; };
    int key = 0;
    INTAGLIO_MPI(MPI_Comm_create_keyval)(on_copy, on_delete, &key, nullptr);
    INTAGLIO_MPI(MPI_Comm_set_attr)(MPI_COMM_SELF, key, this);
  }

  void finalize() override {
    if (was_started_ == 0 && !is_ending_) INTAGLIO_MPI(MPI_Finalize)();
  }

  void all_gather(const void* own, void* all, std::size_t bytes) override {
    const auto size = static_cast<int>(bytes);
    Requests requests(1);
    INTAGLIO_MPI(MPI_Iallgather)(own, size, MPI_BYTE, all, size, MPI_BYTE, world_, requests.data());
    wait(requests);
  }

  void reduce(Parcels parcels) override {
    Requests sends;
    for (const Parcel& parcel : parcels) {
      if (parcel.process != index) send(parcel, parcel.process, sends);
    }
    for (const Parcel& parcel : parcels) {
      if (parcel.process != index) continue;
      in_chunks(parcel,
                [&](std::byte* data, std::size_t bytes) { add_others({data, bytes, index, parcel.holds_doubles}); });
    }
    wait(sends);
  }

  void broadcast(Parcels parcels) override {
    Requests requests;
    for (const Parcel& parcel : parcels) {
      if (parcel.process != index) receive(parcel, requests);
      for (int step = 1; parcel.process == index && step < count; ++step) {
        send(parcel, (index + step) % count, requests);
      }
    }
    wait(requests);
  }

  void exchange(Parcels sent, Parcels received) override {
    Requests requests;
    for (const Parcel& parcel : received) receive(parcel, requests);
    for (const Parcel& parcel : sent) send(parcel, parcel.process, requests);
    wait(requests);
  }

 private:
  using Requests = std::vector<MPI_Request>;

  void send(Parcel parcel, int to, Requests& requests) {
    in_chunks(parcel, [&](const std::byte* data, std::size_t bytes) {
      INTAGLIO_MPI(MPI_Isend)(data, static_cast<int>(bytes), MPI_BYTE, to, 0, world_, &requests.emplace_back());
    });
  }

  void receive(Parcel parcel, Requests& requests) {
    in_chunks(parcel, [&](std::byte* data, std::size_t bytes) {
      INTAGLIO_MPI(MPI_Irecv)(data, static_cast<int>(bytes), MPI_BYTE, parcel.process, 0, world_,
                              &requests.emplace_back());
    });
  }

  void add_others(Parcel sum) {
    arrivals_.resize(std::max(arrivals_.size(), (count - 1) * sum.bytes));
    const auto arrival = [&](int step) { return arrivals_.data() + ((step - 1) * sum.bytes); };
    Requests requests;
    for (int step = 1; step < count; ++step) receive({arrival(step), sum.bytes, (index + step) % count}, requests);
    wait(requests);
    const auto size = static_cast<int>(sum.bytes / (sum.holds_doubles ? sizeof(double) : sizeof(float)));
    for (int step = 1; step < count; ++step) {
      INTAGLIO_MPI(MPI_Reduce_local)(arrival(step), sum.data, size, sum.holds_doubles ? MPI_DOUBLE : MPI_FLOAT,
                                     MPI_SUM);
    }
  }

  /// MPI's own waits spin, on a core that the backward pass or another process could use.
  void wait(Requests& requests) const {
    using namespace std::chrono_literals;
    using Clock = std::chrono::steady_clock;
    Clock::time_point since = Clock::now();
    for (std::size_t next = 0; next < requests.size();) {
      int is_done = 0;
      INTAGLIO_MPI(MPI_Test)(&requests[next], &is_done, MPI_STATUS_IGNORE);
      const Clock::duration waited = Clock::now() - since;
      if (is_done != 0) {
        ++next;
        since += waited;
      } else if (waited < 300us) {
        std::this_thread::yield();
      } else {
        std::this_thread::sleep_for(std::min<Clock::duration>(waited / 32, 2ms));
        if (waited > 100ms) hooks_.on_delay();
      }
    }
  }

  MpiHooks hooks_;
  int was_started_ = 0;
  bool is_ending_ = false;
  MPI_Comm world_{};
  std::vector<std::byte> arrivals_;
};

}  // namespace

extern "C" [[gnu::visibility("default")]] MpiLink* intaglio_open_mpi(MpiHooks hooks) { return new Mpi(hooks); }

}  // namespace intaglio::collectives
// NOLINTEND(bugprone-casting-through-void)
