// One library that stands in for NVIDIA's driver and libraries, so that device="cuda" runs with no GPU. It
// is as unhelpful as their documents allow: work waits until the host does, graphs run their latest ready node first,
// fresh memory is full of NaN, and a device address crashes the host. tests/cuda/README.md lists its settings.
#pragma once

#pragma GCC visibility push(default)
#include <cuda.h>
#pragma GCC visibility pop

#include <cstddef>
#include <functional>
#include <mutex>
#include <string>

#include "machine.h"

namespace stand_in {

/// Held throughout each call.
std::unique_lock<std::recursive_mutex> lock();
/// Whether the calling thread has made the context current.
bool has_context();
/// The value of `INTAGLIO_STAND_IN_<name>`, or nothing.
std::string setting(const std::string& name);
/// Kernels and products are then only noted, and never run.
bool is_idle();

/// The host's address for bytes of the device, or null unless they lie within one allocation.
std::byte* on_host(const void* address, std::size_t bytes);
bool is_on_device(const void* address);
bool is_pinned(const void* address);

/// Says what the running work did wrong. The next call that waits for work fails.
void report(CUresult error, const std::string& what);
CUresult enqueue(CUstream stream, std::function<void()> work);
void finish_all_work();

using Entry = void (*)(Machine*, const void* words);
/// Runs each thread of each block as a fibre.
void run_grid(Entry entry, const std::string& name, unsigned blocks, unsigned threads, const void* words);

}  // namespace stand_in
