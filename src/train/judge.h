// What the losses' formulas are written against.
#pragma once

#include "train/logits.h"
#include "train/losses.h"

namespace intaglio {

/// A loss and its operands.
struct Judge : LossOperands {
  const Loss& loss;

  bool flag(std::string_view setting) const { return loss.settings.integer(setting) != 0; }
  std::int64_t axis() const;
  /// A setting with a number for each place along the last axis of `like`, or unset if it is empty.
  Value weights(std::string_view setting, Value like, bool may_be_one = false) const;

  /// Losses never broadcast, since that would hide a mistake: [n] against [n, 1] would compare all pairs.
  Value shaped(Value given, const std::string& name, const Shape& wanted) const;
  Value target_like(Value like) const;

  /// The logits behind the prediction, as float32 or wider.
  Unsquashed logits(std::int64_t along) const;
  void tell_of_unsquashing() const;

  /// Without a `count`, the mean is over all elements.
  Objective reduced(Value losses, Value count = {}) const;
};

bool agree_but_for_a_trailing_one(const Shape& a, const Shape& b);
// `name` is what the user calls the value.
Value checked_integers(Value given, const std::string& name);
Value checked_probabilities(Value given, const std::string& name);
inline Value argmax_of_rows(Value x) { return index_of(x, reduce_max(x, {1}), 1); }

Objective cross_entropy_loss(Judge judge);
Objective likelihood_loss(Judge judge);
Objective binary_cross_entropy_loss(const Judge& judge);

}  // namespace intaglio
