#pragma once

#include "data/batches.h"
#include "session/trainer.h"

namespace intaglio {

/// Cuts arrays into batches that suit the model's inputs.
class Batcher {
 public:
  /// Takes a batch and the number of its rows that are real.
  using Work = std::function<std::vector<Tensor>(const TensorMap& feeds, std::int64_t rows)>;

  Batcher(Trainer& trainer, TensorMap data, std::int64_t batch_size);

  std::int64_t examples() const { return examples_; }
  std::int64_t count() const { return (examples_ + batch_size_ - 1) / batch_size_; }

  /// Does `work` on one batch of the examples, which are taken in `order`.
  std::vector<Tensor> run(const Ints& order, std::int64_t batch, const Work& work);

 private:
  void conform(const ValueInfo& input, Tensor& array);
  TensorMap feeds_for(const Ints& rows) const;

  Trainer& trainer_;
  TensorMap data_;
  std::map<std::string, DType> conversions_;
  std::int64_t examples_;
  /// 0 if the model leaves it open.
  std::int64_t declared_size_ = 0;
  std::int64_t batch_size_ = 0;
  /// Whether the model has turned out to work only at its declared batch size.
  bool fills_up_ = false;
};

}  // namespace intaglio
