// The real cuDNN checks each graph, chooses its engines and compiles them, for an H100 that is only described to it.
// Just the handle and the running of a plan are stood in for: all other functions are found in the real library.
//
// So that tests can see a refusal, no plan for a filter with five output channels is made, and those for seven fail.
#pragma GCC visibility push(default)
#include <cudnn_graph.h>
#pragma GCC visibility pop

#include <dlfcn.h>

#include <memory>
#include <vector>

#include "dnn_graph.h"
#include "stand_in.h"

#define REAL(name) reinterpret_cast<decltype(&(name))>(dlsym(real_cudnn(), #name))

// NOLINTNEXTLINE(readability-identifier-naming): cuDNN's own name
struct cudnnContext {
  CUstream stream = nullptr;
};

namespace stand_in {
namespace {

using Descriptor = cudnnBackendDescriptor_t;
using Json = nlohmann::json;

constexpr std::string_view kH100 = R"({
  "deviceName": "NVIDIA H100 80GB HBM3", "deviceVer": 900, "driverVer": 13000,
  "cudaDeviceId": 0, "pciDeviceId": 0, "isTccDriver": 0, "supportCoopLaunch": 1,
  "multiProcessorCount": 132, "warpSize": 32, "maxCtasPerSM": 32, "maxThreadsPerSM": 2048, "maxThreadsPerBlock": 1024,
  "maxGridSize": [2147483647, 65535, 65535], "maxBlockSize": [1024, 1024, 64],
  "regsPerBlock": 65536, "maxRegistersPerSM": 65536,
  "maxSharedMemoryPerBlock": 49152, "maxSharedMemoryPerBlockOptin": 232448, "reservedSharedMemoryPerBlock": 1024,
  "l2CacheSize": 52428800, "totalGlobalMem": 85000000000, "smClockRateKHz": 1980000, "memClockRateKHz": 2619000})";

void* real_cudnn() {
  static void* const library = dlopen(INTAGLIO_REAL_CUDNN, RTLD_LAZY);
  return library;
}

Descriptor described_gpu() {
  static auto* const gpu = [] {
    Descriptor made = nullptr;
    REAL(cudnnBackendCreateDescriptor)(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR, &made);
    REAL(cudnnBackendSetAttribute)
    (made, CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION, CUDNN_TYPE_CHAR, kH100.size(), kH100.data());
    REAL(cudnnBackendFinalize)(made);
    return made;
  }();
  return gpu;
}

Json graph_of(Descriptor plan) {
  constexpr cudnnBackendAttributeName_t kText = CUDNN_ATTR_EXECUTION_PLAN_JSON_REPRESENTATION;
  std::int64_t size = 0;
  REAL(cudnnBackendGetAttribute)(plan, kText, CUDNN_TYPE_CHAR, 0, &size, nullptr);
  std::string text(size, '\0');
  REAL(cudnnBackendGetAttribute)(plan, kText, CUDNN_TYPE_CHAR, size, &size, text.data());
  return Json::parse(text).at("operationGraph");
}

/// What is noted of a descriptor, since cuDNN does not give it back.
struct Notes {
  cudnnBackendDescriptorType_t type{};
  /// Of a plan that is finalized.
  std::shared_ptr<const Json> graph;
  /// Of a variant pack.
  std::vector<std::int64_t> ids;
  std::vector<const void*> addresses, workspace;
};

Notes& notes_on(Descriptor descriptor) {
  static auto* const all = new std::map<Descriptor, Notes>;
  const auto held = lock();
  return (*all)[descriptor];
}

bool has_output_channels(const Json& graph, int count) {
  const Json& node = graph.at("nodes").at(0);
  const Json filter = node.value("W", node.value("dW", Json()));
  return std::ranges::any_of(graph.at("tensors"), [&](const Json& tensor) {
    return tensor.at("name") == filter && tensor.at("dim").at(0) == count;
  });
}

}  // namespace
}  // namespace stand_in

using namespace stand_in;

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  static cudnnContext context;
  *handle = &context;
  return has_context() ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_NOT_INITIALIZED;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetStream(cudnnHandle_t handle, cudaStream_t* stream) {
  *stream = handle->stream;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t type, Descriptor* made) {
  static const std::map<cudnnBackendDescriptorType_t, cudnnBackendAttributeName_t> needs_gpu{
      {CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR, CUDNN_ATTR_ENGINEHEUR_DEVICEPROP},
      {CUDNN_BACKEND_ENGINE_DESCRIPTOR, CUDNN_ATTR_ENGINE_DEVICEPROP},
      {CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR, CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP}};
  const cudnnStatus_t status = REAL(cudnnBackendCreateDescriptor)(type, made);
  if (status != CUDNN_STATUS_SUCCESS) return status;
  notes_on(*made) = {type};
  if (!needs_gpu.contains(type)) return status;
  auto* const gpu = described_gpu();
  return REAL(cudnnBackendSetAttribute)(*made, needs_gpu.at(type), CUDNN_TYPE_BACKEND_DESCRIPTOR, 1,
                                        static_cast<const void*>(&gpu));
}

cudnnStatus_t cudnnBackendSetAttribute(Descriptor of, cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t count, const void* items) {
  const auto note = [&]<class T>(std::vector<T>& list) {
    list.assign(static_cast<const T*>(items), static_cast<const T*>(items) + count);
  };
  if (name == CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS) note(notes_on(of).ids);
  if (name == CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS) note(notes_on(of).addresses);
  if (name == CUDNN_ATTR_VARIANT_PACK_WORKSPACE) note(notes_on(of).workspace);
  return type == CUDNN_TYPE_HANDLE ? CUDNN_STATUS_SUCCESS
                                   : REAL(cudnnBackendSetAttribute)(of, name, type, count, items);
}

cudnnStatus_t cudnnBackendFinalize(Descriptor descriptor) {
  const cudnnStatus_t status = REAL(cudnnBackendFinalize)(descriptor);
  Notes& notes = notes_on(descriptor);
  if (status != CUDNN_STATUS_SUCCESS || notes.type != CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR) return status;
  notes.graph = std::make_shared<Json>(graph_of(descriptor));
  return has_output_channels(*notes.graph, 5) ? CUDNN_STATUS_NOT_SUPPORTED : status;
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, Descriptor plan, Descriptor pack) {
  const std::shared_ptr<const Json> graph = notes_on(plan).graph;
  if (has_output_channels(*graph, 7)) return CUDNN_STATUS_EXECUTION_FAILED;
  const Notes& given = notes_on(pack);
  std::map<std::int64_t, const void*> pointers;
  for (std::size_t i = 0; i < given.ids.size(); ++i) pointers[given.ids[i]] = given.addresses.at(i);
  const void* workspace = given.workspace.at(0);
  std::int64_t needed = 0;
  REAL(cudnnBackendGetAttribute)(plan, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1, nullptr, &needed);
  const CUresult status = enqueue(handle->stream, [=, arguments = dnn_arguments(*graph, pointers)] {
    std::byte* spoiled = on_host(workspace, needed);
    if (needed > 0 && !spoiled) return report(CUDA_ERROR_ILLEGAL_ADDRESS, "cuDNN's workspace is too small");
    if (is_idle()) return;
    std::fill_n(spoiled, needed, std::byte{0xFF});
    try {
      run_dnn_graph(*graph, arguments);
    } catch (const std::exception& error) {
      report(CUDA_ERROR_LAUNCH_FAILED, std::string("cuDNN's graph cannot run: ") + error.what());
    }
  });
  return status == CUDA_SUCCESS ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_EXECUTION_FAILED;
}

// cuDNN hands what it has compiled to the driver, where it is never run.
CUresult cuLibraryLoadData(CUlibrary* library, const void* /*code*/, CUjit_option* /*options*/, void** /*values*/,
                           unsigned /*count*/, CUlibraryOption* /*own_options*/, void** /*own_values*/,
                           unsigned /*own_count*/) {
  *library = reinterpret_cast<CUlibrary>(real_cudnn());
  return CUDA_SUCCESS;
}

CUresult cuLibraryGetKernel(CUkernel* kernel, CUlibrary library, const char* /*name*/) {
  *kernel = reinterpret_cast<CUkernel>(library);
  return CUDA_SUCCESS;
}

CUresult cuLibraryUnload(CUlibrary /*library*/) { return CUDA_SUCCESS; }

/// The build gives this the names of the other functions that cuDNN looks for in the driver.
extern "C" [[gnu::visibility("default")]] CUresult stand_in_refuse() { return CUDA_ERROR_NOT_SUPPORTED; }
