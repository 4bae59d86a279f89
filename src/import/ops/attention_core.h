// What all attention operators share.
// Queries, keys, values and results are [batch, sequence, heads, size]. A projection gives that layout and takes it
// back, so heads cost no copy. Caches are [batch, heads, sequence, size], and scores [batch, heads, queries, keys].
#pragma once

#include "import/ops/families.h"

namespace intaglio {

/// [batch, sequence, heads, size] from [batch, sequence, heads * size].
Value split_heads(Value x, std::int64_t heads);
Value merge_heads(Value x);
/// To or from the layout of a cache.
Value swap_heads(Value x);

/// A cache with `latest`, in the same layout, added to its end. It may be unset.
Value appended(Value cache, Value latest);
/// A cache with `latest` written along `axis`, for each example from its own one of the int64 `starts` on.
Value written(Value cache, Value latest, Value starts, std::int64_t axis, bool wraps = false);
/// One integer for each of `batch` examples, as int64. Each must be from 0 to `most`.
Value checked_lengths(Value lengths, std::int64_t batch, std::int64_t most);

/// Turns pairs from the first `size` elements of each head. The tables have a row for each of the `positions`,
/// [batch, sequence]; without those, they are [batch, sequence, size / 2] themselves.
Value rotated(Value x, Value cosines, Value sines, Value positions, std::int64_t size, bool interleaved);

/// Where each query and each key stands in its sequence. Both broadcast to the scores.
struct Places {
  Places(Value q, Value k);
  /// One number for each example, in a form that can be compared with places.
  Value per_example(Value numbers) const;

  Value queries;
  Value keys;
};

/// Scores or a bias, cropped or padded with `fill` to a number of keys.
Value for_keys(Value x, std::int64_t keys, double fill = 0);

/// Each query head's products with the keys of its group. A `scale` of 0 stands for 1 / sqrt(size).
Value attention_scores(Value q, Value k, double scale);
Value weighted_values(Value weights, Value v);

/// How scores become weights.
struct Weighting {
  /// Adds a term to the scores.
  void add(Value term);
  /// Hides the keys for which `is_visible` does not hold.
  void restrict_to(Value is_visible);

  double softcap = 0;
  /// For each head, the score of one more key, whose value is zero.
  Value sink;
  /// Terms and masks gather here, in a tensor that is mostly far smaller than the scores.
  Value bias;
};

/// The stages of attention. A query that sees no key has zeros as its weights and its result.
struct Attended {
  Value capped, biased, weights, y;
};
Attended attend(Value scores, Value v, const Weighting& weighting);

}  // namespace intaglio
