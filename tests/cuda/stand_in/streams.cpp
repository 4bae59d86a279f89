// Streams, events, copies and graphs.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <deque>
#include <memory>
#include <queue>
#include <set>
#include <utility>
#include <vector>

#include "stand_in.h"

using Work = std::function<void()>;

struct CUgraphNode_st {
  std::size_t number;
  Work work;
  std::vector<CUgraphNode> needs;
  /// Called by each launch, just before the work joins the stream.
  std::function<void(CUstream_st&)> on_launch;
};

struct CUgraph_st {
  std::deque<CUgraphNode_st> nodes;
};

struct CUgraphExec_st {
  std::vector<CUgraphNode_st> order;
};

struct CUstream_st {
  struct Queue {
    std::deque<Work> waiting;
    std::size_t started = 0;

    void run_until(std::size_t count) {
      while (started < count) {
        const Work work = std::move(waiting.front());
        waiting.pop_front();
        ++started;
        work();
      }
    }
    std::size_t end() const { return started + waiting.size(); }
  };

  std::shared_ptr<Queue> queue = std::make_shared<Queue>();
  std::unique_ptr<CUgraph_st> capture;
  std::vector<CUgraphNode> front;
};

struct CUevent_st {
  /// Its latest record.
  struct Mark {
    std::shared_ptr<CUstream_st::Queue> queue;
    std::size_t position = 0;
    std::chrono::steady_clock::time_point time;
  };

  bool is_timed;
  std::shared_ptr<Mark> mark = std::make_shared<Mark>();
};

namespace stand_in {
namespace {

CUresult fault = CUDA_SUCCESS;

std::set<CUstream>& streams() {
  static auto* const all = new std::set<CUstream>;
  return *all;
}

CUstream_st& stream_of(CUstream stream) {
  static auto* const legacy = *streams().insert(new CUstream_st).first;
  return stream && stream != CU_STREAM_LEGACY ? *stream : *legacy;
}

/// Either kind of address, as the host can use it.
std::byte* reachable(const void* address, std::size_t bytes) {
  if (!is_on_device(address)) return static_cast<std::byte*>(const_cast<void*>(address));
  return on_host(address, bytes);
}

void* as_address(CUdeviceptr bits) { return reinterpret_cast<void*>(bits); }  // NOLINT(performance-no-int-to-ptr)

}  // namespace

void report(CUresult error, const std::string& what) {
  if (std::exchange(fault, error) == CUDA_SUCCESS) std::fprintf(stderr, "stand-in: %s\n", what.c_str());
}

CUresult enqueue(CUstream stream, Work work) {
  const auto held = lock();
  if (!has_context()) return CUDA_ERROR_INVALID_CONTEXT;
  CUstream_st& own = stream_of(stream);
  if (!own.capture) {
    own.queue->waiting.push_back(std::move(work));
    return CUDA_SUCCESS;
  }
  auto& nodes = own.capture->nodes;
  nodes.push_back({nodes.size(), std::move(work), own.front});
  own.front = {&nodes.back()};
  return CUDA_SUCCESS;
}

void finish_all_work() {
  for (CUstream stream : streams()) stream->queue->run_until(stream->queue->end());
}

}  // namespace stand_in

using namespace stand_in;

CUresult cuStreamCreate(CUstream* stream, unsigned /*flags*/) {
  const auto held = lock();
  if (!has_context()) return CUDA_ERROR_INVALID_CONTEXT;
  *stream = *streams().insert(new CUstream_st).first;
  return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream stream) {
  const auto held = lock();
  if (streams().erase(stream) == 0) return CUDA_ERROR_INVALID_HANDLE;
  stream->queue->run_until(stream->queue->end());
  delete stream;
  return CUDA_SUCCESS;
}

/// A real fault spoils the context for good. This one is reported once, so that it fails only its own test.
CUresult cuStreamSynchronize(CUstream stream) {
  const auto held = lock();
  CUstream_st& own = stream_of(stream);
  if (own.capture) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  own.queue->run_until(own.queue->end());
  return std::exchange(fault, CUDA_SUCCESS);
}

CUresult cuEventCreate(CUevent* event, unsigned flags) {
  if (!has_context()) return CUDA_ERROR_INVALID_CONTEXT;
  *event = new CUevent_st{(flags & CU_EVENT_DISABLE_TIMING) == 0};
  return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event) {
  const auto held = lock();
  delete event;
  return CUDA_SUCCESS;
}

CUresult cuEventRecordWithFlags(CUevent event, CUstream stream, unsigned flags) {
  const auto held = lock();
  const CUstream_st& own = stream_of(stream);
  // Within a capture, a plain record would fork it to other streams, which is not modelled.
  if ((flags == CU_EVENT_RECORD_EXTERNAL) != (own.capture != nullptr)) return CUDA_ERROR_ILLEGAL_STATE;
  const auto record = [mark = event->mark](const CUstream_st& on) { *mark = {on.queue, on.queue->end() + 1}; };
  if (!own.capture) record(own);
  const CUresult status = enqueue(stream, [mark = event->mark] { mark->time = std::chrono::steady_clock::now(); });
  if (own.capture && status == CUDA_SUCCESS) own.capture->nodes.back().on_launch = record;
  return status;
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned /*flags*/) {
  const auto held = lock();
  if (stream_of(stream).capture) return CUDA_ERROR_STREAM_CAPTURE_ISOLATION;
  return enqueue(stream, [mark = *event->mark] {
    if (mark.queue) mark.queue->run_until(mark.position);
  });
}

CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
  const auto held = lock();
  for (CUevent event : {start, end}) {
    const CUevent_st::Mark& mark = *event->mark;
    if (mark.queue && mark.queue->started < mark.position) return CUDA_ERROR_NOT_READY;
    if (!event->is_timed || mark.time == decltype(mark.time)()) return CUDA_ERROR_INVALID_HANDLE;
  }
  *milliseconds = std::chrono::duration<float, std::milli>(end->mark->time - start->mark->time).count();
  return CUDA_SUCCESS;
}

CUresult cuMemcpyAsync(CUdeviceptr to_bits, CUdeviceptr from_bits, size_t bytes, CUstream stream) {
  const auto held = lock();
  void* to = as_address(to_bits);
  const void* from = as_address(from_bits);
  if (!reachable(to, bytes) || !reachable(from, bytes)) return CUDA_ERROR_INVALID_VALUE;
  const auto is_pageable = [](const void* address) { return !is_on_device(address) && !is_pinned(address); };
  if (stream_of(stream).capture && (is_pageable(from) || is_pageable(to))) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  // Pageable memory is read at once, and is written before the call returns.
  std::shared_ptr<std::string> staged;
  if (is_pageable(from)) from = (staged = std::make_shared<std::string>(static_cast<const char*>(from), bytes))->data();
  const CUresult status = enqueue(stream, [to, from, bytes, staged] {
    std::byte* target = reachable(to, bytes);
    const std::byte* source = reachable(from, bytes);
    if (!target || !source) return report(CUDA_ERROR_ILLEGAL_ADDRESS, "a copy uses memory that was freed");
    if (target < source + bytes && source < target + bytes) {
      return report(CUDA_ERROR_INVALID_VALUE, "a copy overlaps itself");
    }
    std::memcpy(target, source, bytes);
  });
  return status == CUDA_SUCCESS && is_pageable(to) ? cuStreamSynchronize(stream) : status;
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t bytes, CUstream stream) {
  const auto held = lock();
  if (!on_host(as_address(to), bytes)) return CUDA_ERROR_INVALID_VALUE;
  return enqueue(stream, [=] {
    std::byte* target = on_host(as_address(to), bytes);
    if (!target) return report(CUDA_ERROR_ILLEGAL_ADDRESS, "a fill uses memory that was freed");
    if (!is_idle()) std::memset(target, value, bytes);
  });
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode /*mode*/) {
  const auto held = lock();
  if (!stream || stream == CU_STREAM_LEGACY) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  if (stream->capture) return CUDA_ERROR_ILLEGAL_STATE;
  stream->capture = std::make_unique<CUgraph_st>();
  stream->front.clear();
  return CUDA_SUCCESS;
}

CUresult cuStreamGetCaptureInfo(CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* /*id*/, CUgraph* /*graph*/,
                                const CUgraphNode** nodes, const CUgraphEdgeData** /*edges*/, size_t* count) {
  const auto held = lock();
  const CUstream_st& own = stream_of(stream);
  *status = own.capture ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
  if (nodes) *nodes = own.front.data();
  if (count) *count = own.front.size();
  return CUDA_SUCCESS;
}

CUresult cuStreamUpdateCaptureDependencies(CUstream stream, CUgraphNode* nodes, const CUgraphEdgeData* /*edges*/,
                                           size_t count, unsigned flags) {
  const auto held = lock();
  CUstream_st& own = stream_of(stream);
  if (!own.capture) return CUDA_ERROR_ILLEGAL_STATE;
  if (flags != CU_STREAM_SET_CAPTURE_DEPENDENCIES || std::set(nodes, nodes + count).size() != count) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  own.front = std::vector(nodes, nodes + count);
  return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  const auto held = lock();
  *graph = stream_of(stream).capture.release();
  return *graph ? CUDA_SUCCESS : CUDA_ERROR_ILLEGAL_STATE;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* replay, CUgraph graph, unsigned long long /*flags*/) {
  std::vector<std::vector<std::size_t>> followers(graph->nodes.size());
  std::vector<std::size_t> missing;
  std::priority_queue<std::size_t> ready;
  for (const CUgraphNode_st& node : graph->nodes) {
    for (CUgraphNode needed : node.needs) followers[needed->number].push_back(node.number);
    if (missing.emplace_back(node.needs.size()) == 0) ready.push(node.number);
  }
  std::vector<CUgraphNode_st> order;
  while (!ready.empty()) {
    const std::size_t next = ready.top();
    ready.pop();
    order.push_back(graph->nodes[next]);
    for (const std::size_t follower : followers[next]) {
      if (--missing[follower] == 0) ready.push(follower);
    }
  }
  *replay = new CUgraphExec_st{std::move(order)};
  return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec replay, CUstream stream) {
  const auto held = lock();
  for (const CUgraphNode_st& node : replay->order) {
    if (node.on_launch) node.on_launch(stream_of(stream));
    if (const CUresult status = enqueue(stream, node.work); status != CUDA_SUCCESS) return status;
  }
  return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph) {
  delete graph;
  return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec replay) {
  delete replay;
  return CUDA_SUCCESS;
}

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void* argument) {
  return enqueue(stream, [=] { function(argument); });
}
