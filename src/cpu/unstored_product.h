#pragma once

#include "cpu/kernel.h"

namespace intaglio::cpu {

/// A finished part of a product's result, in cache. It may be changed.
struct ResultRun {
  float* values;
  /// Its place in the result.
  std::int64_t first, size;
  /// From `first` to that of the run which this thread is likely to finish next.
  std::int64_t next;
};
using ResultReader = std::function<void(const ResultRun&)>;

/// The float32 product of a step's first two inputs, which is handed to a reader run by run, on any thread.
struct UnstoredProduct {
  UnstoredProduct(const Step& step, const Machine& machine);

  std::function<void(const Frame&, const ResultReader&)> run;
  std::size_t scratch_bytes = 0;
};

}  // namespace intaglio::cpu
