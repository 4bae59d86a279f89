// Exporters split tied embeddings into a table and its transpose. For training, they are made one again.
#pragma once

#include "intaglio/tuning.h"
#include "model/proto.h"

namespace intaglio {

/// The initializer `follower` is `leader`, or its transpose.
struct Tie {
  std::string leader, follower;
  /// Of the follower.
  Type type;
  bool is_transposed = false;
  /// Whether the file's values bear that out.
  bool was_equal = true;

  /// The one's value from the other's.
  Tensor mirror(const Tensor& value) const;
};

/// Replaces each follower by a node that makes it from its leader. Without `wanted`, the pairs are each Gather table
/// and the MatMul weights that are its exact transpose.
std::vector<Tie> tie_weights(proto::Model& model, const std::optional<Ties>& wanted);

bool have_same_bits(const Tensor& a, const Tensor& b);

}  // namespace intaglio
