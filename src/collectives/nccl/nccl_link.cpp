// Collectives between GPUs. The parcels of a call form one group, which NCCL runs as one kernel.
#include <dlfcn.h>
#include <link.h>
#include <nccl.h>

#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <string>

#include "collectives/link.h"
#include "intaglio/error.h"

namespace intaglio::collectives {
namespace {

/// The copy that the process has, or else pip's, or else the system's. Pip's is on no search path, but it lies at a
/// known place from pip's NVRTC, which the session has loaded.
void* open_nccl() {
  constexpr const char* kFile = "libnccl.so.2";
  if (const char* only = secure_getenv("INTAGLIO_CUDA_LIBRARIES"); only && *only != '\0') {
    return dlopen((std::filesystem::path(only) / kFile).c_str(), RTLD_NOW | RTLD_LOCAL);
  }
  if (void* loaded = dlopen(kFile, RTLD_NOW | RTLD_NOLOAD)) return loaded;
  void* nvrtc = dlopen(("libnvrtc.so." + std::to_string(CUDART_VERSION / 1000)).c_str(), RTLD_LAZY | RTLD_NOLOAD);
  if (link_map* found = nullptr; nvrtc && dlinfo(nvrtc, RTLD_DI_LINKMAP, static_cast<void*>(&found)) == 0) {
    const std::filesystem::path path = std::filesystem::path(found->l_name).parent_path() / "../../nccl/lib" / kFile;
    if (void* packaged = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL)) return packaged;
  }
  return dlopen(kFile, RTLD_NOW | RTLD_LOCAL);
}

void* address_in_nccl(const char* name) {
  static void* const library = open_nccl();
  void* address = library ? dlsym(library, name) : nullptr;
  if (!address) throw OptionError("libnccl.so.2, of version 2.7 or later, cannot be loaded.");
  return address;
}

#define INTAGLIO_NCCL(name)                              \
  reinterpret_cast<decltype(&(name))>([] {               \
    static void* const address = address_in_nccl(#name); \
    return address;                                      \
  }())

void check(ncclResult_t result) {
  if (result == ncclSuccess) return;
  throw Error(std::string("NCCL: ") + INTAGLIO_NCCL(ncclGetErrorString)(result) +
              ". Each process needs a GPU of its own, and NCCL_DEBUG=WARN says more.");
}

class Nccl final : public NcclLink {
 public:
  std::string new_name() override {
    ncclUniqueId id;
    check(INTAGLIO_NCCL(ncclGetUniqueId)(&id));
    return {id.internal, sizeof id.internal};
  }

  void join(const std::string& name, int index, int count) override {
    ncclUniqueId id;
    std::memcpy(id.internal, name.data(), sizeof id.internal);
    check(INTAGLIO_NCCL(ncclCommInitRank)(&world_, count, id, index));
  }

  void reduce(Parcels parcels) override {
    as_group([&] {
      for (const auto [data, bytes, process, holds_doubles] : parcels) {
        const std::size_t size = bytes / (holds_doubles ? sizeof(double) : sizeof(float));
        const ncclDataType_t type = holds_doubles ? ncclFloat64 : ncclFloat32;
        check(INTAGLIO_NCCL(ncclReduce)(data, data, size, type, ncclSum, process, world_, queue()));
      }
    });
  }

  void broadcast(Parcels parcels) override {
    as_group([&] {
      for (const Parcel& each : parcels) {
        check(INTAGLIO_NCCL(ncclBroadcast)(each.data, each.data, each.bytes, ncclUint8, each.process, world_, queue()));
      }
    });
  }

  void exchange(Parcels sent, Parcels received) override {
    as_group([&] {
      for (const Parcel& each : sent) {
        check(INTAGLIO_NCCL(ncclSend)(each.data, each.bytes, ncclUint8, each.process, world_, queue()));
      }
      for (const Parcel& each : received) {
        check(INTAGLIO_NCCL(ncclRecv)(each.data, each.bytes, ncclUint8, each.process, world_, queue()));
      }
    });
  }

 private:
  cudaStream_t queue() const { return static_cast<cudaStream_t>(stream); }

  template <class Calls>
  static void as_group(const Calls& calls) {
    check(INTAGLIO_NCCL(ncclGroupStart)());
    calls();
    check(INTAGLIO_NCCL(ncclGroupEnd)());
  }

  ncclComm_t world_ = nullptr;
};

}  // namespace

extern "C" [[gnu::visibility("default")]] NcclLink* intaglio_open_nccl() {
  address_in_nccl("ncclSend");  // before any process waits for this one to join
  return new Nccl;
}

}  // namespace intaglio::collectives
