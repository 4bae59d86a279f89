#pragma once

#include <cstdlib>
#include <string>

namespace intaglio {

/// With `INTAGLIO_TEST_DEVICE=cuda`, the tests run on that device.
inline std::string test_device() {
  const char* name = std::getenv("INTAGLIO_TEST_DEVICE");  // NOLINT(concurrency-mt-unsafe): nothing sets it
  return name ? name : "cpu";
}

inline bool is_on_gpu() { return test_device() != "cpu"; }

}  // namespace intaglio
