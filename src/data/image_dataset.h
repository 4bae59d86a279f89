#pragma once

#include <array>

#include "base/thread_pool.h"
#include "intaglio/fit.h"

namespace intaglio {

/// A level from 0 to 255 becomes (level / range - mean) / deviation.
struct Normalization {
  double range = 255;
  std::array<double, 3> mean{0, 0, 0};
  std::array<double, 3> deviation{1, 1, 1};
};

/// How a model takes its images.
struct ImageInput {
  std::string name;
  DType dtype = DType::Float32;
  /// Of one example.
  Shape shape;
  std::int64_t height = 0, width = 0, channels = 3;
  bool channels_last = false;
  Normalization normalization;
};

struct Augmentation {
  bool flip = false;
  bool crop = false;
};

/// Image files as batches. The first ones are decoded at once and kept at their small size, as far as a fixed budget
/// goes; the others are checked by their headers, and decoded whenever they are asked for.
class ImageDataset : public Dataset {
 public:
  /// `labels` has an array, or none, with a row for each file.
  ImageDataset(Names files, TensorMap labels, ImageInput input, Augmentation augmentation, int threads);

  std::int64_t size() const override { return std::ssize(files_); }
  TensorMap batch(std::span<const std::int64_t> indices, std::optional<std::uint64_t> key) const override;

 private:
  /// Pixels at about the input's size.
  struct Reduced {
    Tensor middle;
    /// A little more of the image, and finer, to take random crops from.
    Tensor surround;
  };

  Reduced decode(std::int64_t index) const;
  void write(const Tensor& pixels, bool flipped, float* out) const;
  /// Of several failures, the first is thrown.
  void in_parallel(std::int64_t count, const std::function<void(std::int64_t)>& work) const;

  Names files_;
  TensorMap labels_;
  ImageInput input_;
  Augmentation augmentation_;
  std::array<std::array<float, 256>, 3> values_of_levels_{};
  std::vector<Reduced> kept_;
  mutable ThreadPool pool_;
};

}  // namespace intaglio
