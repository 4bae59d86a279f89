// What Python cannot reach of `fit` and its files: datasets, signals as exceptions, and safetensors by itself.
#include <unistd.h>

#include <csignal>
#include <thread>

#include "base/layout.h"
#include "base/random.h"
#include "data/batches.h"
#include "data/formats.h"
#include "data/safetensors.h"
#include "models.h"
#include "support.h"

namespace intaglio {
namespace {

struct ScratchFile {
  ScratchFile() = default;
  ScratchFile(const ScratchFile&) = delete;
  ScratchFile& operator=(const ScratchFile&) = delete;
  ~ScratchFile() { unlink(path.c_str()); }

  std::string path = testing::TempDir() + "intaglio-fit-" + std::to_string(getpid());
};

/// Slow enough to be loaded ahead, and augmented by its key.
class NoisyImages : public Dataset {
 public:
  std::int64_t size() const override { return examples_->size(); }
  TensorMap batch(std::span<const std::int64_t> indices, std::optional<std::uint64_t> key) const override {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
    if (std::this_thread::get_id() != maker_) ++loaded_ahead;
    TensorMap batch = examples_->batch(indices, key);
    Tensor& images = batch["image"] = batch["image"].clone();
    for (std::size_t row = 0; key && row < indices.size(); ++row) {
      images.values<float>()[row * images.size() / indices.size()] += random_unit(*key, indices[row]);
    }
    return batch;
  }

  mutable int loaded_ahead = 0;

 private:
  SharedDataset examples_ = dataset_of(cnn_batch(11));
  std::thread::id maker_ = std::this_thread::get_id();
};

TEST(Fit, AnInterruptedRunOverAnAugmentedDatasetIsResumedExactly) {
  const ScratchFile checkpoint;
  const auto images = std::make_shared<NoisyImages>();
  FitOptions options{.batch_size = 3, .epochs = 3, .validation_split = 0.2, .schedule = schedules::Cosine()};
  TrainingSession whole(small_cnn(), cnn_training());
  const std::vector<Metrics> expected = whole.fit(images, options);
  EXPECT_GT(images->loaded_ahead, 0);

  options.checkpoint = checkpoint.path;
  options.resume = true;
  options.on_step = [](const Progress& at) {
    if (at.steps_done == 5) std::ignore = std::raise(SIGTERM);
  };
  EXPECT_THROW(TrainingSession(small_cnn(), cnn_training()).fit(images, options), Interrupted);
  TrainingSession resumed(small_cnn(), cnn_training());
  EXPECT_EQ(resumed.fit(images, options).back().at("val_loss"), expected.back().at("val_loss"));
  for (const auto& [name, weight] : whole.weights()) {
    EXPECT_TRUE(are_close({resumed.weights().at(name)}, {weight}, 0)) << name;
  }
}

TEST(Safetensors, KeepsEveryElementType) {
  Safetensors content{{{"empty", Tensor::zeros({DType::Float32, {0, 2}})}, {"sc\"alar", Tensor::scalar(1.5)}},
                      {{"note", "line\n"}}};
  for (const std::int64_t number : range(1, static_cast<std::int64_t>(DType::Float6E3M2) + 1)) {
    const auto dtype = static_cast<DType>(number);
    if (!is_supported(dtype) || dtype == DType::String) continue;
    content.tensors[std::string(name_of(dtype))] = Tensor({3}, std::vector<float>{1, 0, 1}).cast(dtype);
  }
  const ScratchFile file;
  write_safetensors(file.path, content);
  const Safetensors found = read_safetensors(read_file(file.path));
  EXPECT_EQ(found.metadata, content.metadata);
  ASSERT_EQ(found.tensors.size(), content.tensors.size());
  for (const auto& [name, tensor] : content.tensors) {
    EXPECT_EQ(found.tensors.at(name).type(), tensor.type());
    EXPECT_EQ(Bytes::of(found.tensors.at(name)).view, Bytes::of(tensor).view);
  }
  EXPECT_ERROR(write_safetensors(file.path, {{{"words", Tensor::strings({1}, {"a"})}}}), "cannot hold \"words\"");
}

Safetensors read_with_header(const std::string& header, const std::string& data = "\x21\x43") {
  std::string content;
  append_little_endian(content, header.size(), 8);
  return read_safetensors(Bytes::own(content + header + data));
}

TEST(Safetensors, UnpacksFourBitFloats) {
  const Safetensors found = read_with_header(R"({"a":{"dtype":"F4","shape":[4],"data_offsets":[0,2]}})");
  EXPECT_EQ(found.tensors.at("a").to_vector<float>(), (std::vector<float>{0.5, 1, 1.5, 2}));
}

TEST(Safetensors, RefusesWhatIsMalformed) {
  const std::string whole = R"({"dtype":"U8","shape":[2],"data_offsets":[0,2]})";
  const std::map<std::string, std::string> causes{
      {R"({"a":)", "not JSON"},
      {R"({"a":3})", "data_offsets"},
      {R"({"a":[[[[1]]]]})", "nested"},
      {R"({"__metadata__":{"a":1}})", "metadata"},
      {R"({"a":)" + whole + R"(,"a":)" + whole + "}", "twice"},
      {R"({"a":)" + whole + R"(,"b":)" + whole + "}", "overlap"},
      {R"({"a":{"dtype":"U8","shape":[1],"data_offsets":[1,2]}})", "gap"},
      {R"({"a":{"dtype":"U8","shape":[9],"data_offsets":[0,9]}})", "truncated"},
      {R"({"a":{"dtype":"F32","shape":[2],"data_offsets":[0,2]}})", "takes 8 bytes"},
      {R"({"a":{"dtype":"U8","shape":[-2],"data_offsets":[0,2]}})", "shape"},
      {R"({"a":{"dtype":"U8","shape":[4294967296,4294967296],"data_offsets":[0,2]}})", "limit"},
      {R"({"a":{"dtype":"C64","shape":[2],"data_offsets":[0,2]}})", "not supported"}};
  for (const auto& cause : causes) EXPECT_ERROR(read_with_header(cause.first), cause.second);
}

}  // namespace
}  // namespace intaglio
