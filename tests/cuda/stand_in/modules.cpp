// NVRTC, modules and launches. A "cubin" is the source itself. Loading it puts each kernel in the store as NAME.cu, and
// compiles for the host those that have no NAME.so there yet.
#pragma GCC visibility push(default)
#include <nvrtc.h>
#pragma GCC visibility pop

#include <dlfcn.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <map>
#include <sstream>
#include <string_view>
#include <vector>

#include "stand_in.h"

namespace fs = std::filesystem;

struct _nvrtcProgram {  // NOLINT(bugprone-reserved-identifier, readability-identifier-naming): nvrtc.h names it
  std::string source;
};

struct CUfunc_st {
  std::string name;
  fs::path library;
  unsigned most_threads = 0;
  std::size_t parameter_bytes = 0;
  stand_in::Entry entry = nullptr;
};

struct CUmod_st {
  std::map<std::string, CUfunc_st> kernels;
};

namespace stand_in {
namespace {

constexpr std::string_view kKernelStart = "extern \"C\" __global__";
constexpr std::string_view kImageStart = "// For the stand-in.\n";
constexpr std::size_t kMostParameterBytes = 32764;

std::string_view after(std::string_view text, std::string_view mark) {
  return text.substr(text.find(mark) + mark.size());
}

/// Other processes see either all of the file or none.
void publish(const fs::path& path, std::string_view content) {
  if (fs::exists(path)) return;
  const fs::path draft = path.string() + "." + std::to_string(getpid());
  std::ofstream(draft) << content;
  fs::rename(draft, path);
}

fs::path folder_for(std::string_view prelude) {
  static const std::string intrinsics = (std::ostringstream() << std::ifstream(INTAGLIO_INTRINSICS).rdbuf()).str();
  const std::string store = setting("STORE");
  const fs::path folder = fs::path(store.empty() ? INTAGLIO_STORE : store) /
                          std::to_string(std::hash<std::string>()(intrinsics + std::string(prelude)));
  fs::create_directories(folder);
  publish(folder / "prelude.h", prelude);
  return folder;
}

bool compile_for_host(const fs::path& folder, const std::vector<const CUfunc_st*>& kernels) {
  const std::string unit = folder / ("unit." + std::to_string(getpid()));
  {
    std::ofstream file(unit);
    file << "#include \"" INTAGLIO_INTRINSICS "\"\n#include \"prelude.h\"\n";
    for (const CUfunc_st* kernel : kernels) {
      file << "#include \"" << kernel->name << ".cu\"\nENTRY(" << kernel->name << ")\n";
    }
  }
  const std::string command =
      "LD_PRELOAD= '" INTAGLIO_COMPILER
      "' -x c++ -std=c++17 -O0 -w -pipe -fPIC -shared -nostdlib -s "
      "-fvisibility=hidden -fwrapv -ffp-contract=off -fno-exceptions -fno-asynchronous-unwind-tables '" +
      unit + "' -o '" + unit + ".so'";
  // `system` would have the process ignore Ctrl-C meanwhile.
  FILE* compiler = popen(command.c_str(), "we");  // NOLINT(bugprone-command-processor)
  const bool is_compiled = compiler && pclose(compiler) == 0;
  std::error_code was_there;
  for (const CUfunc_st* kernel : kernels) fs::create_hard_link(unit + ".so", kernel->library, was_there);
  fs::remove(unit);
  fs::remove(unit + ".so");
  return is_compiled;
}

}  // namespace
}  // namespace stand_in

using namespace stand_in;

/// No real version has this number, so the two never share a cache entry.
nvrtcResult nvrtcVersion(int* major, int* minor) {
  *major = CUDA_VERSION / 1000;
  *minor = 999;
  return NVRTC_SUCCESS;
}

const char* nvrtcGetErrorString(nvrtcResult /*result*/) { return "the stand-in for NVRTC refuses"; }

nvrtcResult nvrtcCreateProgram(nvrtcProgram* program, const char* source, const char* /*name*/, int headers,
                               const char* const* /*contents*/, const char* const* /*names*/) {
  *program = new _nvrtcProgram{std::string(kImageStart) + source};
  return headers == 0 ? NVRTC_SUCCESS : NVRTC_ERROR_INVALID_INPUT;
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram /*program*/, int count, const char* const* options) {
  // For a virtual architecture, or none, there would be no cubin.
  for (int i = 0; i < count; ++i) {
    if (std::string_view(options[i]) == "--gpu-architecture=sm_90") return NVRTC_SUCCESS;
  }
  return NVRTC_ERROR_INVALID_OPTION;
}

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram /*program*/, size_t* size) {
  *size = 1;
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetProgramLog(nvrtcProgram /*program*/, char* log) {
  *log = '\0';
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, size_t* size) {
  *size = program->source.size() + 1;
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char* cubin) {
  std::memcpy(cubin, program->source.c_str(), program->source.size() + 1);
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram* program) {
  delete *program;
  *program = nullptr;
  return NVRTC_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  const auto held = lock();
  std::string_view text = static_cast<const char*>(image);
  if (!has_context()) return CUDA_ERROR_INVALID_CONTEXT;
  if (!text.starts_with(kImageStart) || !text.ends_with("}\n")) return CUDA_ERROR_INVALID_IMAGE;
  const fs::path folder = folder_for(text.substr(0, text.find(kKernelStart)));
  *module = new CUmod_st;
  std::vector<const CUfunc_st*> missing;
  for (std::size_t start = text.find(kKernelStart); start != std::string_view::npos;) {
    text.remove_prefix(start);
    start = text.find(kKernelStart, 1);
    const std::string_view rest = after(text, ") ");
    const std::string name(rest.substr(0, rest.find('(')));
    const auto number_after = [&](std::string_view mark) {
      return std::stoul(std::string(after(text, mark).substr(0, 8)));
    };
    const auto [kernel, is_new] = (*module)->kernels.try_emplace(
        name, CUfunc_st{name, folder / (name + ".so"), static_cast<unsigned>(number_after("__launch_bounds__(")),
                        8 * number_after("Words<")});
    if (!is_new || kernel->second.parameter_bytes > kMostParameterBytes) return CUDA_ERROR_INVALID_SOURCE;
    publish(folder / (name + ".cu"), text.substr(0, start));
    if (!is_idle() && !fs::exists(kernel->second.library)) missing.push_back(&kernel->second);
  }
  return missing.empty() || compile_for_host(folder, missing) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_SOURCE;
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  const auto found = module->kernels.find(name);
  if (found == module->kernels.end()) return CUDA_ERROR_NOT_FOUND;
  *function = &found->second;
  return CUDA_SUCCESS;
}

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
CUresult cuLaunchKernel(CUfunction kernel, unsigned blocks, unsigned grid_y, unsigned grid_z, unsigned threads,
                        unsigned block_y, unsigned block_z, unsigned shared_bytes, CUstream stream, void** parameters,
                        void** /*extra*/) {
  const auto held = lock();
  if (blocks == 0 || blocks >> 31U != 0 || threads == 0 || threads > kernel->most_threads || threads > 1024) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  if (grid_y * grid_z * block_y * block_z != 1 || shared_bytes != 0 || threads % 32 != 0) {
    return CUDA_ERROR_NOT_SUPPORTED;
  }
  if (is_idle()) return enqueue(stream, [] {});
  if (!kernel->entry) {
    if (!fs::exists(kernel->library)) compile_for_host(kernel->library.parent_path(), {kernel});
    void* library = dlopen(kernel->library.c_str(), RTLD_LAZY | RTLD_LOCAL);
    if (!library) return CUDA_ERROR_INVALID_IMAGE;
    kernel->entry = reinterpret_cast<Entry>(dlsym(library, ("run_" + kernel->name).c_str()));
  }
  const auto* first = static_cast<const std::int64_t*>(parameters[0]);
  return enqueue(stream, [=, words = std::vector(first, first + (kernel->parameter_bytes / 8))] {
    run_grid(kernel->entry, kernel->name, blocks, threads, words.data());
  });
}
