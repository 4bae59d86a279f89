// Linear layers, however a file spells them.
#pragma once

#include "train/wiring.h"

namespace intaglio {

/// y = factor · x · W, where W is stored in the file.
struct Linear {
  const Link* product = nullptr;
  /// The node that makes y. It follows `product` where that gives integers.
  const Link* last = nullptr;
  const Wire* x = nullptr;
  const Wire* weight = nullptr;
  /// The shape of W.
  std::int64_t rows = 0, columns = 0;
  /// The type that x and y have as real numbers.
  DType dtype = DType::Undefined;
  double factor = 1;
  bool transposes_x = false;
  /// Whether the file has the transpose of W.
  bool is_transposed = false;
  /// Whether the file has W as a matrix of floats.
  bool is_plain = true;

  /// Whether x, and perhaps y, are integers with a fixed scale.
  bool is_static() const { return product->is({"QLinearMatMul", "QGemm"}); }
};

std::optional<Linear> as_linear(const Link& link);

Tensor transposed(const Tensor& matrix);

/// Random values, as PyTorch starts a layer with `inputs` numbers for each result.
Tensor initial_weights(const Type& type, std::int64_t inputs, std::uint64_t key);

}  // namespace intaglio
