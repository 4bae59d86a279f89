// Collectives between GPUs. The parcels of a call form one group, which NCCL runs as one kernel.
#include <nccl.h>

#include <cstring>
#include <string>

#include "collectives/link.h"
#include "cuda/driver/shared_library.h"
#include "intaglio/error.h"

namespace intaglio::cuda {
namespace {

using collectives::NcclLink;
using collectives::Parcel;
using collectives::Parcels;

/// Pip's NCCL is on no search path, but it lies at a known place from pip's NVRTC, which the session has loaded.
SharedLibrary open_nccl() {
  const SharedLibrary nvrtc({}, "libnvrtc.so." + std::to_string(CUDART_VERSION / 1000), "NVRTC", "");
  return {{nvrtc.folder() / "../../nccl/lib"}, "libnccl.so.2", "NCCL", "Install the pip package nvidia-nccl-cu13."};
}

struct NcclCalls {
  SharedLibrary library;
  INTAGLIO_ENTRY(ncclGetErrorString);
  INTAGLIO_ENTRY(ncclGetUniqueId);
  INTAGLIO_ENTRY(ncclCommInitRank);
  INTAGLIO_ENTRY(ncclGroupStart);
  INTAGLIO_ENTRY(ncclGroupEnd);
  INTAGLIO_ENTRY(ncclReduce);
  INTAGLIO_ENTRY(ncclBroadcast);
  INTAGLIO_ENTRY(ncclSend);
  INTAGLIO_ENTRY(ncclRecv);
};

class Nccl final : public NcclLink {
 public:
  std::string new_name() override {
    ncclUniqueId id;
    check(nccl_.ncclGetUniqueId(&id));
    return {id.internal, sizeof id.internal};
  }

  void join(const std::string& name, int index, int count) override {
    ncclUniqueId id;
    std::memcpy(id.internal, name.data(), sizeof id.internal);
    check(nccl_.ncclCommInitRank(&world_, count, id, index));
  }

  void reduce(Parcels parcels) override {
    as_group([&] {
      for (const auto [data, bytes, process, holds_doubles] : parcels) {
        const std::size_t size = bytes / (holds_doubles ? sizeof(double) : sizeof(float));
        const ncclDataType_t type = holds_doubles ? ncclFloat64 : ncclFloat32;
        check(nccl_.ncclReduce(data, data, size, type, ncclSum, process, world_, queue()));
      }
    });
  }

  void broadcast(Parcels parcels) override {
    as_group([&] {
      for (const Parcel& each : parcels) {
        check(nccl_.ncclBroadcast(each.data, each.data, each.bytes, ncclUint8, each.process, world_, queue()));
      }
    });
  }

  void exchange(Parcels sent, Parcels received) override {
    as_group([&] {
      for (const Parcel& each : sent) {
        check(nccl_.ncclSend(each.data, each.bytes, ncclUint8, each.process, world_, queue()));
      }
      for (const Parcel& each : received) {
        check(nccl_.ncclRecv(each.data, each.bytes, ncclUint8, each.process, world_, queue()));
      }
    });
  }

 private:
  cudaStream_t queue() const { return static_cast<cudaStream_t>(stream); }

  void check(ncclResult_t result) const {
    if (result == ncclSuccess) return;
    throw Error(std::string("NCCL: ") + nccl_.ncclGetErrorString(result) +
                ". Each process needs a GPU of its own, and NCCL_DEBUG=WARN says more.");
  }

  template <class Calls>
  void as_group(const Calls& calls) const {
    check(nccl_.ncclGroupStart());
    calls();
    check(nccl_.ncclGroupEnd());
  }

  NcclCalls nccl_{open_nccl()};
  ncclComm_t world_ = nullptr;
};

}  // namespace

extern "C" [[gnu::visibility("default")]] NcclLink* intaglio_open_nccl() { return new Nccl; }

}  // namespace intaglio::cuda
