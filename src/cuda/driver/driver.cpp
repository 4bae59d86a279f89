#include "cuda/driver.h"

#include <cuda.h>
#include <nvrtc.h>

#include <utility>

#include "cuda/driver/shared_library.h"
#include "intaglio/error.h"

namespace intaglio::cuda {
namespace {

constexpr int kMajor = CUDA_VERSION / 1000;

struct DriverCalls {
  SharedLibrary library;
  INTAGLIO_ENTRY(cuGetErrorName);
  INTAGLIO_ENTRY(cuGetErrorString);
  INTAGLIO_ENTRY(cuInit);
  INTAGLIO_ENTRY(cuDeviceGetCount);
  INTAGLIO_ENTRY(cuDeviceGet);
  INTAGLIO_ENTRY(cuDeviceGetName);
  INTAGLIO_ENTRY(cuDeviceGetAttribute);
  INTAGLIO_ENTRY(cuDevicePrimaryCtxRetain);
  INTAGLIO_ENTRY(cuCtxPushCurrent);
  INTAGLIO_ENTRY(cuCtxPopCurrent);
  INTAGLIO_ENTRY(cuMemGetInfo);
  INTAGLIO_ENTRY(cuMemAlloc);
  INTAGLIO_ENTRY(cuMemFree);
  INTAGLIO_ENTRY(cuMemHostAlloc);
  INTAGLIO_ENTRY(cuMemFreeHost);
  INTAGLIO_ENTRY(cuMemcpyAsync);
  INTAGLIO_ENTRY(cuMemsetD8Async);
  INTAGLIO_ENTRY(cuStreamCreate);
  INTAGLIO_ENTRY(cuStreamDestroy);
  INTAGLIO_ENTRY(cuStreamSynchronize);
  INTAGLIO_ENTRY(cuStreamWaitEvent);
  INTAGLIO_ENTRY(cuEventCreate);
  INTAGLIO_ENTRY(cuEventDestroy);
  INTAGLIO_ENTRY(cuEventRecordWithFlags);
  INTAGLIO_ENTRY(cuEventElapsedTime);
  INTAGLIO_ENTRY(cuModuleLoadData);
  INTAGLIO_ENTRY(cuModuleGetFunction);
  INTAGLIO_ENTRY(cuLaunchKernel);
  INTAGLIO_ENTRY(cuStreamBeginCapture);
  INTAGLIO_ENTRY(cuStreamGetCaptureInfo);
  INTAGLIO_ENTRY(cuStreamUpdateCaptureDependencies);
  INTAGLIO_ENTRY(cuStreamEndCapture);
  INTAGLIO_ENTRY(cuGraphInstantiateWithFlags);
  INTAGLIO_ENTRY(cuGraphLaunch);
  INTAGLIO_ENTRY(cuGraphDestroy);
  INTAGLIO_ENTRY(cuGraphExecDestroy);

  std::string describe(CUresult status) const {
    const char* name = nullptr;
    const char* meaning = nullptr;
    if (cuGetErrorName(status, &name) != CUDA_SUCCESS || cuGetErrorString(status, &meaning) != CUDA_SUCCESS) {
      return "error " + std::to_string(status);
    }
    return std::string(meaning) + " (" + name + ")";
  }
};

struct CompilerCalls {
  SharedLibrary library;
  INTAGLIO_ENTRY(nvrtcVersion);
  INTAGLIO_ENTRY(nvrtcGetErrorString);
  INTAGLIO_ENTRY(nvrtcCreateProgram);
  INTAGLIO_ENTRY(nvrtcCompileProgram);
  INTAGLIO_ENTRY(nvrtcGetProgramLogSize);
  INTAGLIO_ENTRY(nvrtcGetProgramLog);
  INTAGLIO_ENTRY(nvrtcGetCUBINSize);
  INTAGLIO_ENTRY(nvrtcGetCUBIN);
  INTAGLIO_ENTRY(nvrtcDestroyProgram);

  void check(nvrtcResult status) const {
    if (status != NVRTC_SUCCESS) throw Error(std::string("NVRTC failed: ") + nvrtcGetErrorString(status));
  }

  std::string version() const {
    int major = 0;
    int minor = 0;
    check(nvrtcVersion(&major, &minor));
    return std::to_string(major) + "." + std::to_string(minor);
  }
};

/// With the number of GPUs.
std::pair<DriverCalls, int> started_driver() {
  const SharedLibrary library({}, "libcuda.so.1", "NVIDIA's driver", "Install it, or use device=\"cpu\".");
  int version = 0;
  INTAGLIO_ENTRY(cuDriverGetVersion);
  if (cuDriverGetVersion(&version) == CUDA_SUCCESS && version < kMajor * 1000) {
    throw OptionError("NVIDIA's driver is for CUDA " + std::to_string(version / 1000) + ", and one for CUDA " +
                      std::to_string(kMajor) + " is needed");
  }
  DriverCalls cu{library};
  int count = 0;
  CUresult status = cu.cuInit(0);
  if (status == CUDA_SUCCESS) status = cu.cuDeviceGetCount(&count);
  if (status != CUDA_SUCCESS) throw OptionError("NVIDIA's driver finds no GPU: " + cu.describe(status));
  return {cu, count};
}

DriverCalls driver_with(int number) {
  const auto [cu, count] = started_driver();
  if (number >= count) {
    throw OptionError("there is no GPU " + std::to_string(number) + ": the driver finds " + std::to_string(count) +
                      ", numbered from 0");
  }
  return cu;
}

CUdeviceptr as_pointer(const std::byte* address) { return reinterpret_cast<CUdeviceptr>(address); }

// What frees or leaves drops its status. It fails only after an error that every other call reports, or at exit.
class CudaDriver final : public Driver {
 public:
  CudaDriver(int number, const Folders& folders)
      : folders_(folders),
        cu_(driver_with(number)),
        nvrtc_{{folders, "libnvrtc.so." + std::to_string(kMajor), "NVRTC",
                "Install the CUDA toolkit, or the pip package nvidia-cuda-nvrtc."}} {
    // NVRTC 13.0 has no run path, so by itself it looks for this only where the system does.
    nvrtc_.library.preload_neighbour("libnvrtc-builtins.so." + nvrtc_.version());
    CUdevice device = 0;
    check(cu_.cuDeviceGet(&device, number), "opening it");
    const auto attribute = [&](CUdevice_attribute which) {
      int value = 0;
      check(cu_.cuDeviceGetAttribute(&value, which, device), "opening it");
      return value;
    };
    std::array<char, 256> name{};
    check(cu_.cuDeviceGetName(name.data(), name.size() - 1, device), "opening it");
    facts_ = {name.data(),
              "sm_" + std::to_string(attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)) +
                  std::to_string(attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)),
              attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)};
    options_ = {"--gpu-architecture=" + facts_.architecture, "--std=c++17", "--no-cache"};  // ours keeps them
    // The primary context is PyTorch's too, so arrays can be shared.
    check(cu_.cuDevicePrimaryCtxRetain(&context_, device), "opening it");
  }

  const GpuFacts& facts() const override { return facts_; }
  void enter() override { check(cu_.cuCtxPushCurrent(context_), "entering its context"); }
  void leave() noexcept override {
    CUcontext left = nullptr;
    cu_.cuCtxPopCurrent(&left);
  }

  std::size_t free_bytes() override {
    std::size_t free = 0;
    std::size_t total = 0;
    check(cu_.cuMemGetInfo(&free, &total), "measuring memory");
    return free;
  }
  std::byte* allocate(std::size_t bytes, Side side) override {
    CUdeviceptr on_device = 0;
    void* on_host = nullptr;
    const CUresult status =
        side == Side::Host ? cu_.cuMemHostAlloc(&on_host, bytes, 0) : cu_.cuMemAlloc(&on_device, bytes);
    if (status == CUDA_ERROR_OUT_OF_MEMORY) return nullptr;
    check(status, "allocating");
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the host and the device share one space of addresses
    return side == Side::Host ? static_cast<std::byte*>(on_host) : reinterpret_cast<std::byte*>(on_device);
  }
  void release(std::byte* memory, Side side) noexcept override {
    side == Side::Host ? cu_.cuMemFreeHost(memory) : cu_.cuMemFree(as_pointer(memory));
  }
  void copy(std::byte* to, const std::byte* from, std::size_t bytes, Stream stream) override {
    if (bytes > 0) check(cu_.cuMemcpyAsync(as_pointer(to), as_pointer(from), bytes, stream), "copying");
  }
  void fill(std::byte* to, std::byte value, std::size_t bytes, Stream stream) override {
    if (bytes > 0) {
      check(cu_.cuMemsetD8Async(as_pointer(to), static_cast<unsigned char>(value), bytes, stream), "filling");
    }
  }

  Stream make_stream() override {
    Stream stream = nullptr;
    check(cu_.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), "making a stream");
    return stream;
  }
  Stream default_stream() const override { return CU_STREAM_LEGACY; }
  void destroy(Stream stream) noexcept override { cu_.cuStreamDestroy(stream); }
  void synchronize(Stream stream) override { check(cu_.cuStreamSynchronize(stream), "running"); }

  Event make_event(bool is_timed) override {
    Event event = nullptr;
    check(cu_.cuEventCreate(&event, is_timed ? CU_EVENT_DEFAULT : CU_EVENT_DISABLE_TIMING), "making an event");
    return event;
  }
  void destroy(Event event) noexcept override { cu_.cuEventDestroy(event); }
  void record(Event event, Stream stream, bool is_captured) override {
    check(cu_.cuEventRecordWithFlags(event, stream, is_captured ? CU_EVENT_RECORD_EXTERNAL : CU_EVENT_RECORD_DEFAULT),
          "recording an event");
  }
  void wait(Stream stream, Event event) override {
    check(cu_.cuStreamWaitEvent(stream, event, 0), "awaiting an event");
  }
  double seconds_between(Event start, Event end) override {
    float milliseconds = 0;
    check(cu_.cuEventElapsedTime(&milliseconds, start, end), "timing");
    return milliseconds * 1e-3;
  }

  std::string compiler() override {
    std::string title = "NVRTC " + nvrtc_.version();
    for (const std::string& option : options_) title += " " + option;
    return title;
  }
  std::string compile(const std::string& source) override {
    nvrtcProgram program = nullptr;
    nvrtc_.check(nvrtc_.nvrtcCreateProgram(&program, source.c_str(), "intaglio.cu", 0, nullptr, nullptr));
    const std::unique_ptr<nvrtcProgram, decltype(nvrtc_.nvrtcDestroyProgram)> owner(&program,
                                                                                    nvrtc_.nvrtcDestroyProgram);
    const auto fetch = [&](auto measure, auto read) {
      std::size_t size = 0;
      nvrtc_.check(measure(program, &size));
      std::string content(size, '\0');
      nvrtc_.check(read(program, content.data()));
      return content;
    };
    std::vector<const char*> options;
    for (const std::string& option : options_) options.push_back(option.c_str());
    const nvrtcResult status = nvrtc_.nvrtcCompileProgram(program, static_cast<int>(options.size()), options.data());
    if (status != NVRTC_SUCCESS) {
      const std::string log = fetch(nvrtc_.nvrtcGetProgramLogSize, nvrtc_.nvrtcGetProgramLog);
      throw Error("NVRTC cannot compile for " + facts_.architecture + " (" + nvrtc_.nvrtcGetErrorString(status) +
                  "):\n" + log.substr(0, log.find('\0')));
    }
    return fetch(nvrtc_.nvrtcGetCUBINSize, nvrtc_.nvrtcGetCUBIN);
  }
  CodeModule load(const std::string& code) override {
    CodeModule module = nullptr;
    const CUresult status = cu_.cuModuleLoadData(&module, code.data());
    if (status == CUDA_ERROR_INVALID_IMAGE || status == CUDA_ERROR_NO_BINARY_FOR_GPU) return nullptr;
    check(status, "loading kernels");
    return module;
  }
  Function function(CodeModule module, const std::string& name) override {
    Function found = nullptr;
    check(cu_.cuModuleGetFunction(&found, module, name.c_str()), "loading a kernel");
    return found;
  }
  void launch(Function kernel, std::uint32_t blocks, std::uint32_t threads, void* parameter, Stream stream) override {
    check(cu_.cuLaunchKernel(kernel, blocks, 1, 1, threads, 1, 1, 0, stream, &parameter, nullptr),
          "launching a kernel");
  }

  void begin_capture(Stream stream) override {
    // Other threads may allocate meanwhile, and so may a library on this one.
    check(cu_.cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED), "capturing");
  }
  std::vector<GraphNode> capture_front(Stream stream) override {
    CUstreamCaptureStatus status{};
    const CUgraphNode* nodes = nullptr;
    const CUgraphEdgeData* edges = nullptr;  // without them, a library's special edge would be an error
    std::size_t count = 0;
    check(cu_.cuStreamGetCaptureInfo(stream, &status, nullptr, nullptr, &nodes, &edges, &count), "capturing");
    if (status != CU_STREAM_CAPTURE_STATUS_ACTIVE) check(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "capturing");
    return {nodes, nodes + count};
  }
  void set_capture_front(Stream stream, std::span<GraphNode> nodes) override {
    check(cu_.cuStreamUpdateCaptureDependencies(stream, nodes.data(), nullptr, nodes.size(),
                                                CU_STREAM_SET_CAPTURE_DEPENDENCIES),
          "capturing");
  }
  Replay end_capture(Stream stream) override {
    CUgraph graph = nullptr;
    check(cu_.cuStreamEndCapture(stream, &graph), "capturing");
    Replay replay = nullptr;
    const CUresult status = cu_.cuGraphInstantiateWithFlags(&replay, graph, 0);
    cu_.cuGraphDestroy(graph);
    check(status, "preparing a graph");
    return replay;
  }
  void launch(Replay replay, Stream stream) override { check(cu_.cuGraphLaunch(replay, stream), "launching a graph"); }
  void destroy(Replay replay) noexcept override { cu_.cuGraphExecDestroy(replay); }

  std::unique_ptr<Library> open_cublas() override { return make_cublas(folders_); }

 private:
  void check(CUresult status, const char* doing) const {
    if (status != CUDA_SUCCESS) throw Error(std::string("the GPU failed in ") + doing + ": " + cu_.describe(status));
  }

  Folders folders_;
  DriverCalls cu_;
  CompilerCalls nvrtc_;
  GpuFacts facts_;
  std::vector<std::string> options_;
  CUcontext context_ = nullptr;
};

}  // namespace

extern "C" [[gnu::visibility("default")]] int intaglio_count_gpus() { return started_driver().second; }

extern "C" [[gnu::visibility("default")]] Driver* intaglio_open_gpu(int number, const Folders& folders) {
  return new CudaDriver(number, folders);
}

}  // namespace intaglio::cuda
