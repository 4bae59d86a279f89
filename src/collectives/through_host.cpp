#include "collectives/through_host.h"

#include "base/memory.h"

namespace intaglio::collectives {

/// The host's twins of some parcels. `chosen` is asked of each one's process.
class ThroughHost::Copies {
 public:
  using Choice = std::function<bool(int)>;

  Copies(const Gpu& gpu, Parcels parcels) : gpu_(gpu), parcels_(parcels), twins_(parcels.begin(), parcels.end()) {
    for (Parcel& twin : twins_) twin.data = memory_.emplace_back(allocate(twin.bytes)).get();
  }

  Parcels twins() const { return twins_; }
  void fetch(const Choice& chosen = nullptr) const { copy(twins_, parcels_, chosen); }
  void give_back(const Choice& chosen = nullptr) const { copy(parcels_, twins_, chosen); }

 private:
  void copy(Parcels to, Parcels from, const Choice& chosen) const {
    for (std::size_t i = 0; i < to.size(); ++i) {
      if (!chosen || chosen(to[i].process)) gpu_.copy(to[i].data, from[i].data, to[i].bytes);
    }
    gpu_.wait();
  }

  const Gpu& gpu_;
  Parcels parcels_;
  std::vector<Parcel> twins_;
  std::vector<std::shared_ptr<std::byte>> memory_;
};

void ThroughHost::reduce(Parcels parcels) {
  const Copies copies(gpu_, parcels);
  copies.fetch();
  mpi_.reduce(copies.twins());
  copies.give_back([this](int process) { return process == mpi_.index; });
}

void ThroughHost::broadcast(Parcels parcels) {
  const Copies copies(gpu_, parcels);
  copies.fetch([this](int process) { return process == mpi_.index; });
  mpi_.broadcast(copies.twins());
  copies.give_back([this](int process) { return process != mpi_.index; });
}

void ThroughHost::exchange(Parcels sent, Parcels received) {
  const Copies going(gpu_, sent);
  const Copies coming(gpu_, received);
  going.fetch();
  mpi_.exchange(going.twins(), coming.twins());
  coming.give_back();
}

}  // namespace intaglio::collectives
