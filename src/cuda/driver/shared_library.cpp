#include "cuda/driver/shared_library.h"

#include <dlfcn.h>
#include <link.h>

#include <cstdlib>
#include <utility>

#include "intaglio/error.h"

namespace intaglio::cuda {

// NOLINTBEGIN(concurrency-mt-unsafe): the environment is only read, and dlerror is each thread's own
SharedLibrary::SharedLibrary(const Folders& folders, std::string file, std::string_view what, std::string_view advice)
    : file_(std::move(file)) {
  std::string fault;
  const auto open_in = [&](const std::filesystem::path& folder) {
    std::error_code ignored;
    if (handle_ || (!folder.empty() && !std::filesystem::exists(folder / file_, ignored))) return;
    handle_ = dlopen((folder / file_).c_str(), RTLD_LAZY | RTLD_LOCAL);
    if (!handle_ && fault.empty()) fault = dlerror();
  };
  if (const char* only = std::getenv("INTAGLIO_CUDA_LIBRARIES"); only && *only != '\0') {
    open_in(only);
    if (fault.empty()) fault = file_ + " is not in INTAGLIO_CUDA_LIBRARIES";
  } else {
    handle_ = dlopen(file_.c_str(), RTLD_LAZY | RTLD_NOLOAD);
    for (const std::string& folder : folders) open_in(folder);
    for (const char* folder : {"", "/usr/local/cuda/lib64"}) open_in(folder);
  }
  if (!handle_) throw OptionError(std::string(what) + " is missing (" + fault + "). " + std::string(advice));
}
// NOLINTEND(concurrency-mt-unsafe)

void* SharedLibrary::address_of(const char* name) const {
  void* address = dlsym(handle_, name);
  if (!address) throw OptionError(file_ + " is too old: it lacks " + name);
  return address;
}

std::filesystem::path SharedLibrary::folder() const {
  link_map* own = nullptr;
  if (dlinfo(handle_, RTLD_DI_LINKMAP, static_cast<void*>(&own)) != 0) return {};
  return std::filesystem::path(own->l_name).parent_path();
}

void SharedLibrary::preload_neighbour(const std::string& file) const {
  dlopen((folder() / file).c_str(), RTLD_LAZY | RTLD_LOCAL);
}

}  // namespace intaglio::cuda
