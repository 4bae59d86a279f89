// The safetensors format: the length of a JSON header, that header, and the tensors' bytes.
#pragma once

#include "base/file.h"

namespace intaglio {

struct Safetensors {
  TensorMap tensors;
  std::map<std::string, std::string, std::less<>> metadata;
};

/// Whether the bytes begin as such a file does.
bool is_safetensors(std::string_view bytes);

/// The tensors lie in `file` wherever they are aligned. A damaged file is a FileError.
Safetensors read_safetensors(const Bytes& file);

/// A failure leaves an existing file as it was.
void write_safetensors(const std::filesystem::path& path, const Safetensors& content);

}  // namespace intaglio
