// NCCL, with files for messages. A group runs at its end: the stand-in's streams move only while their own host waits,
// so a process could otherwise wait for ever for another's.
#pragma GCC visibility push(default)
#include <nccl.h>
#pragma GCC visibility pop
#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <fstream>
#include <thread>
#include <utility>
#include <vector>

#include "stand_in.h"

namespace fs = std::filesystem;

struct ncclComm {  // NOLINT(readability-identifier-naming): NCCL's own name
  void send(int to, const void* data, std::size_t bytes) {
    const fs::path path = letter(index, to, sent[to]++);
    std::ofstream(path.string() + ".part").write(static_cast<const char*>(data), static_cast<std::streamsize>(bytes));
    fs::rename(path.string() + ".part", path);
  }

  std::string receive(int from) {
    const fs::path path = letter(from, index, received[from]++);
    while (!fs::exists(path)) std::this_thread::sleep_for(std::chrono::microseconds(100));
    std::string content(fs::file_size(path), '\0');
    std::ifstream(path).read(content.data(), std::ssize(content));
    fs::remove(path);
    return content;
  }

  fs::path letter(int from, int to, int number) const {
    return name + "-" + std::to_string(from) + "-" + std::to_string(to) + "-" + std::to_string(number);
  }

  std::string name;
  int index, count;
  std::vector<int> sent = std::vector<int>(count), received = sent;
};

namespace stand_in {
namespace {

struct Message {
  ncclComm_t world;
  int peer;
  const void* address;
  std::size_t bytes;
  /// What arrives is added if this is a type of floats.
  ncclDataType_t sums = ncclUint8;
};

struct Group {
  CUstream stream = nullptr;
  std::vector<Message> sends, receipts;
};

thread_local Group open_group;

std::size_t bytes_of(std::size_t count, ncclDataType_t type) {
  return count * (type == ncclFloat64 ? 8 : type == ncclFloat32 ? 4 : 1);
}

template <class Float>
void add_to(std::byte* sums, const std::string& terms) {
  for (std::size_t at = 0; at < terms.size(); at += sizeof(Float)) {
    Float term = 0;
    std::memcpy(&term, &terms[at], sizeof term);
    *reinterpret_cast<Float*>(sums + at) += term;
  }
}

void deliver(const Group& group) {
  for (const Message& each : group.sends) each.world->send(each.peer, on_host(each.address, each.bytes), each.bytes);
  for (const Message& each : group.receipts) {
    const std::string content = each.world->receive(each.peer);
    std::byte* target = on_host(each.address, each.bytes);
    if (content.size() != each.bytes) {
      report(CUDA_ERROR_INVALID_VALUE, "a message differs in size from the place for it");
    } else if (each.sums == ncclUint8) {
      std::memcpy(target, content.data(), each.bytes);
    } else {
      each.sums == ncclFloat32 ? add_to<float>(target, content) : add_to<double>(target, content);
    }
  }
}

ncclResult_t note(std::vector<Message>& list, const Message& message, CUstream stream) {
  const auto held = lock();
  if (message.bytes == 0) return ncclSuccess;
  if (!on_host(message.address, message.bytes) || message.peer < 0 || message.peer >= message.world->count) {
    return ncclInvalidArgument;
  }
  open_group.stream = stream;
  list.push_back(message);
  return ncclSuccess;
}

/// Between a root and each other process. Only calls in place are modelled.
ncclResult_t note_star(std::vector<Message>& at_root, std::vector<Message>& elsewhere, Message message,
                       const void* from, CUstream stream) {
  if (from != message.address) return ncclInvalidUsage;
  if (message.peer != message.world->index) return note(elsewhere, message, stream);
  for (message.peer = 0; message.peer < message.world->count; ++message.peer) {
    if (message.peer == message.world->index) continue;
    if (const ncclResult_t result = note(at_root, message, stream); result != ncclSuccess) return result;
  }
  return ncclSuccess;
}

}  // namespace
}  // namespace stand_in

using namespace stand_in;

const char* ncclGetErrorString(ncclResult_t result) {
  return result == ncclInvalidUsage ? "invalid usage" : "the stand-in found a fault";
}

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  const std::string name = fs::temp_directory_path() / ("intaglio-nccl-" + std::to_string(getpid()));
  *id = {};
  return name.copy(id->internal, sizeof id->internal - 1) == name.size() ? ncclSuccess : ncclSystemError;
}

/// Like NCCL, it refuses processes that share a GPU.
ncclResult_t ncclCommInitRank(ncclComm_t* world, int count, ncclUniqueId id, int index) {
  int gpus = 0;
  if (!has_context() || cuDeviceGetCount(&gpus) != CUDA_SUCCESS) return ncclUnhandledCudaError;
  if (gpus < count) return ncclInvalidUsage;
  *world = new ncclComm{id.internal, index, count};
  return ncclSuccess;
}

ncclResult_t ncclGroupStart() { return ncclSuccess; }

ncclResult_t ncclGroupEnd() {
  const Group group = std::exchange(open_group, {});
  const bool is_done = enqueue(group.stream, [group] { deliver(group); }) == CUDA_SUCCESS &&
                       cuStreamSynchronize(group.stream) == CUDA_SUCCESS;
  return is_done ? ncclSuccess : ncclUnhandledCudaError;
}

ncclResult_t ncclSend(const void* from, size_t count, ncclDataType_t type, int peer, ncclComm_t world,
                      cudaStream_t stream) {
  return note(open_group.sends, {world, peer, from, bytes_of(count, type)}, stream);
}

ncclResult_t ncclRecv(void* to, size_t count, ncclDataType_t type, int peer, ncclComm_t world, cudaStream_t stream) {
  return note(open_group.receipts, {world, peer, to, bytes_of(count, type)}, stream);
}

ncclResult_t ncclBroadcast(const void* from, void* to, size_t count, ncclDataType_t type, int root, ncclComm_t world,
                           cudaStream_t stream) {
  return note_star(open_group.sends, open_group.receipts, {world, root, to, bytes_of(count, type)}, from, stream);
}

ncclResult_t ncclReduce(const void* from, void* to, size_t count, ncclDataType_t type, ncclRedOp_t op, int root,
                        ncclComm_t world, cudaStream_t stream) {
  if (op != ncclSum) return ncclInvalidUsage;
  return note_star(open_group.receipts, open_group.sends, {world, root, to, bytes_of(count, type), type}, from, stream);
}
