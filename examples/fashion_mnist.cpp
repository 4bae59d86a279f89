// Builds a small CNN, trains it on Fashion-MNIST, and saves it as an ONNX file.
// Usage: fashion_mnist DATA_FOLDER OUTPUT.onnx
#include <cmath>
#include <iomanip>
#include <iostream>
#include <random>

#include "intaglio/intaglio.h"

namespace ig = intaglio;
using Value = ig::Builder::Value;

namespace {

class Network {
 public:
  ig::Model build() {
    Value x = builder_.input("image", ig::DType::Float32, {"batch", 1, 28, 28}) / 255;
    x = block("block1", x, 1, 16);
    x = block("block2", x, 16, 32);
    x = builder_.op("Relu", {dense("hidden", builder_.op("Flatten", {x}), 1568, 128)});
    builder_.output("logits", dense("head", x, 128, 10));
    return builder_.build();
  }

 private:
  Value random_weight(const std::string& name, const ig::Shape& shape) {
    std::vector<float> values(ig::element_count(shape));
    const double bound = std::sqrt(static_cast<double>(shape[0]) / static_cast<double>(values.size()));
    for (float& value : values) value = static_cast<float>(bound * ((static_cast<double>(random_()) / 0x1p31) - 1));
    return builder_.weight(name, {shape, values});
  }

  Value uniform_weight(const std::string& name, std::int64_t size, float value) {
    return builder_.weight(name, {{size}, std::vector(size, value)});
  }

  Value block(const std::string& name, Value x, std::int64_t in, std::int64_t out) {
    x = builder_.op("Conv", {x, random_weight(name + ".filter", {out, in, 3, 3})}, {{"pads", ig::Ints{1, 1, 1, 1}}});
    x = builder_.op("BatchNormalization",
                    {x, uniform_weight(name + ".scale", out, 1), uniform_weight(name + ".bias", out, 0),
                     uniform_weight(name + ".mean", out, 0), uniform_weight(name + ".variance", out, 1)});
    return builder_.op("MaxPool", {builder_.op("Relu", {x})},
                       {{"kernel_shape", ig::Ints{2, 2}}, {"strides", ig::Ints{2, 2}}});
  }

  Value dense(const std::string& name, const Value& x, std::int64_t in, std::int64_t out) {
    return builder_.op("Gemm", {x, random_weight(name + ".weight", {out, in}), uniform_weight(name + ".bias", out, 0)},
                       {{"transB", 1}});
  }

  ig::Builder builder_{18};
  std::mt19937 random_;
};

ig::TensorMap load_split(const std::filesystem::path& folder, const std::string& split) {
  const ig::Tensor images = ig::load_array(folder / (split + "-images-idx3-ubyte.gz"));
  return {{"image", images.reshape({images.shape().at(0), 1, 28, 28}).cast(ig::DType::Float32)},
          {"labels", ig::load_array(folder / (split + "-labels-idx1-ubyte.gz"))}};
}

void train(const std::filesystem::path& folder, const std::filesystem::path& output) {
  constexpr double kRate = 3e-3;
  ig::TrainingSession trainer(Network().build(), {.loss = ig::losses::CrossEntropy("logits", "labels"),
                                                  .optimizer = ig::optim::AdamW({.lr = kRate}),
                                                  .training_mode = true});
  const auto decay_linearly = [&](const ig::Progress& at) {
    const auto done = static_cast<double>(((at.epoch - 1) * at.steps_in_epoch) + at.step);
    trainer.optimizer().set("lr", kRate * (1 - (done / static_cast<double>(at.epochs * at.steps_in_epoch))));
  };
  double seconds = 0;
  const auto report = [&](const ig::Metrics& epoch) {
    seconds += epoch.at("seconds");
    std::cout << "epoch " << static_cast<int>(epoch.at("epoch")) << ": loss " << epoch.at("loss") << '\n' << std::flush;
  };
  std::cout << std::fixed << std::setprecision(2);
  trainer.fit(load_split(folder, "train"),
              {.batch_size = 64, .epochs = 3, .on_step = decay_linearly, .on_epoch = report});
  trainer.save(output);
  std::cout << "trained in " << seconds << " s, on " << trainer.report().target << '\n'
            << "test accuracy: " << 100 * trainer.evaluate(load_split(folder, "t10k"), 100).at("accuracy") << "%\n"
            << "saved " << output.string() << '\n';
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3) throw ig::OptionError("usage: fashion_mnist DATA_FOLDER OUTPUT.onnx");
  train(argv[1], argv[2]);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
