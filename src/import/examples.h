#pragma once

#include "import/importer.h"
#include "transforms/batching.h"

namespace intaglio {

/// Thrown by an operator that takes statistics over the batch, where it is being imported for one example of it.
struct NeedsWholeBatch : std::exception {};

/// The examples that a graph is being mapped over. It is imported once, for a placeholder, and then batched.
class MappedExamples : public Batching {
 public:
  using Import = std::function<Values(Values operands)>;

  /// Examples that are `one_batch` share batch statistics. Others are as separate calls.
  MappedExamples(Call::Context& context, std::int64_t size, bool one_batch);

  /// A placeholder for a row of `all`, as a batch of 1 if the examples are one batch.
  Value example_of(Value all);
  /// Gives each example random numbers of its own.
  void draw_apart();
  /// Makes the means and sums that end in the tensor `loss` take in all examples.
  void reduce_together(const Blueprint& blueprint, const std::string& loss);

  /// The results of an operation, for one example.
  Values import(const Blueprint::Operation& operation, const Values& operands, const Import& meaning);
  /// As `whole`, for a container too. With `stacks`, it has a new first axis even if it is shared.
  Value result(Value x, bool stacks = false);

  bool is_one_batch() const { return one_batch_; }
  bool have_shared_statistics() const { return have_shared_statistics_; }
  /// Unset unless they draw apart.
  Value random_key() const { return random_key_; }

 private:
  Values on_whole_batch(const Blueprint::Operation& operation, Values operands, const Import& meaning);

  Call::Context& context_;
  MappedExamples* outer_;
  bool one_batch_;
  bool have_shared_statistics_ = false;
  Value random_key_;
  std::vector<const Blueprint::Operation*> loss_reductions_;
};

}  // namespace intaglio
