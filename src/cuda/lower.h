// The rewrites that bring a graph into the forms in which a GPU runs it fastest.
#pragma once

#include <map>

#include "cuda/backend.h"
#include "cuda/device.h"
#include "intaglio/extend/patterns.h"
#include "ir/op.h"

namespace intaglio::cuda {

/// Any chain of views, as strides into the value at its start.
struct Viewed {
  explicit Viewed(Value x);

  Value base;
  Layout layout;
};

/// What stands behind all views.
Value unviewed(Value x);
/// The same views, of `base` in place of that.
Value viewed_alike(Value x, Value base);
/// Whether it is the cast of a narrow float to float32.
bool is_widening(Value x);
/// `cast(x, dtype)`, which undoes a widening behind views, and else leaves the elements in the order that they lie in.
Value narrowed(Value x, DType dtype);
/// Brings the axes that `term` names into the order of `groups`, and makes one axis of each group.
Value grouped(Value x, const std::string& term, const Names& groups);
/// The way back, to a tensor of this shape.
Value ungrouped(Value x, const Names& groups, const std::string& term, const Shape& shape);

/// Writes a product as cuBLASLt's batch of matrices.
Replacement as_matrices(const Site& at);
/// A bias, and a tensor that is stored anyway.
Replacement add_terms_in_product(const Site& at);
Replacement cancel_casts(const Site& at);
/// Joins and pads in 16 bits where that changes no result.
Replacement place_narrow(const Site& at);
/// Max pooling that follows a layer takes its operand in 16 bits, and so does its gradient.
Replacement pool_narrow(const Site& at, DType narrow);
/// cuDNN pads both ends of an axis alike.
Replacement pad_evenly(const Site& at);

/// Hands attention in 16 bits to cuDNN, in both directions.
class AttentionLowering {
 public:
  AttentionLowering(Device& device, const Options& options) : device_(device), options_(options) {}
  Replacement operator()(const Site& at);

 private:
  enum class Masking : std::uint8_t { None, Causal, Other };
  Masking masking_of(Value mask);
  bool is_taken(const Node& node) const;

  Device& device_;
  const Options& options_;
  /// By a mask's number, which holds for the one sweep in which all attention is lowered. Layers tend to share one.
  std::map<std::string, Masking> maskings_;
};

/// Gives a convolution its filter with the input channels last.
Replacement turn_filter(const Site& at);

/// Frozen weights are cast and turned once, and the programs of a session share the result.
class PreparedWeights {
 public:
  Replacement operator()(const Site& at);

 private:
  BriefMutex mutex_;
  /// By the original's memory and what was done to it. An entry holds the original and the result.
  std::map<std::pair<const std::byte*, std::string>, std::weak_ptr<std::pair<Tensor, Tensor>>> known_;
};

/// Makes one node of the trained weights' casts, and one of their updates. A weight of more than `largest` elements is
/// left out, since a bundle keeps all its operands alive.
void bundle_weights(Graph& graph, std::int64_t largest);

}  // namespace intaglio::cuda
