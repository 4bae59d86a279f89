#pragma once

#include <filesystem>

#include "cuda/library.h"

namespace intaglio::cuda {

using Folders = std::vector<std::string>;

/// One of NVIDIA's libraries. It is never closed.
class SharedLibrary {
 public:
  /// Takes the copy that the process has, or else looks in `folders`, and then where the system does. If the variable
  /// INTAGLIO_CUDA_LIBRARIES is set, it looks only there. An OptionError names what is missing and ends with `advice`.
  SharedLibrary(const Folders& folders, std::string file, std::string_view what, std::string_view advice);

  void* handle() const { return handle_; }
  std::filesystem::path folder() const;
  /// Throws an OptionError if the library is too old to have it.
  void* address_of(const char* name) const;
  /// Loads a library from the same folder, if it is there, so that this one finds it by its bare name.
  void preload_neighbour(const std::string& file) const;

 private:
  std::string file_;
  void* handle_ = nullptr;
};

std::unique_ptr<Library> make_cublas(const Folders& folders);

}  // namespace intaglio::cuda

// NVIDIA's headers rename functions by macros, which must be expanded before a name becomes text.
#define INTAGLIO_TEXT_OF(name) #name
/// Declares a member that stands in for the function of its name, from the SharedLibrary `library`.
// NOLINTBEGIN(bugprone-macro-parentheses): it declares the name
#define INTAGLIO_ENTRY(name) \
  decltype(&::name) name = reinterpret_cast<decltype(&::name)>(library.address_of(INTAGLIO_TEXT_OF(name)))
// NOLINTEND(bugprone-macro-parentheses)
