// Low-rank adapters, as nodes beside the layers that they adapt.
#pragma once

#include "intaglio/tuning.h"
#include "train/provenance.h"

namespace intaglio {

/// It turns W into W + scale · A · B, in every layer that multiplies by W.
struct Adapter {
  std::string weight;
  /// Whether the file has the transpose of W.
  bool is_transposed = false;
  std::string a, b;
  Tensor initial_a, initial_b;
  double scale = 1;
  /// It does not if W is quantised, or serves something else as well.
  bool merges = false;

  /// The weight as the file has it, with the adapter in it.
  Tensor merged(const TensorMap& weights) const;
};

std::vector<Adapter> plan_adapters(const Wiring& wiring, const Provenance& provenance, const LoRA& lora,
                                   std::uint64_t seed);

/// Adds the weights of the adapters, and nodes that compute x · A · B.
void attach_adapters(proto::Model& model, std::span<const Adapter> adapters);

}  // namespace intaglio
