// Convolutions and fused attention. This is the only file that reads cudnn-frontend, which is slow to compile.
#define NV_CUDNN_FRONTEND_USE_DYNAMIC_LOADING
#define NV_CUDNN_FRONTEND_DISABLE_LOGGING
#include <cudnn_frontend.h>

#include <algorithm>
#include <mutex>
#include <utility>

#include "cuda/driver/shared_library.h"
#include "intaglio/error.h"

void* cudnn_frontend::cudnn_dlhandle = nullptr;

namespace intaglio::cuda {
namespace {

namespace fe = cudnn_frontend;
using Sizes = std::vector<std::int64_t>;
using Operand = std::shared_ptr<fe::graph::Tensor_attributes>;
using enum Problem::Kind;

constexpr std::int64_t kMostScratch = std::int64_t{1} << 30;

/// A routine outlives the CUDA graphs that it is captured in. To hold it as well would make each slower to launch.
std::shared_ptr<fe::graph::Graph> new_graph() {
  auto graph = std::make_shared<fe::graph::Graph>();
#if CUDNN_FRONTEND_VERSION >= 13200
  graph->set_cuda_graph_retention(fe::CudaGraphRetention_t::NONE);
#endif
  return graph;
}

/// Builds a problem's graph. Each array has its place in the problem, from 1 on, as its id.
class Drawing {
 public:
  explicit Drawing(const Problem& problem) : problem_(problem) {
    constexpr std::array kTypes{fe::DataType_t::DOUBLE, fe::DataType_t::FLOAT, fe::DataType_t::HALF,
                                fe::DataType_t::BFLOAT16};
    graph->set_io_data_type(kTypes[static_cast<std::size_t>(problem.element)])
        .set_intermediate_data_type(fe::DataType_t::FLOAT)
        .set_compute_data_type(fe::DataType_t::FLOAT);
    switch (problem.kind) {
      case Convolution:
        output(2, graph->conv_fprop(input(0), input(1), window<fe::graph::Conv_fprop_attributes>()));
        break;
      case InputGradient:
        output(2, graph->conv_dgrad(input(0), input(1), window<fe::graph::Conv_dgrad_attributes>()));
        break;
      case FilterGradient:
        output(2, graph->conv_wgrad(input(1), input(0), window<fe::graph::Conv_wgrad_attributes>()));
        break;
      case Attention: attend(); break;
      default: attend_backward();
    }
  }

  std::shared_ptr<fe::graph::Graph> graph = new_graph();

 private:
  /// cuDNN lists the channels or the heads second, wherever they lie. Statistics and biases are in its order already.
  fe::graph::Tensor_attributes& describe(int index, fe::graph::Tensor_attributes& tensor, bool is_in_order) const {
    const Problem::Array& array = problem_.arrays[index];
    const auto ordered = [&](const auto& items) {
      Sizes list(items.begin(), items.begin() + array.rank);
      const auto moved = problem_.kind < Attention ? list.end() - 1 : list.begin() + 2;
      if (!is_in_order) std::rotate(list.begin() + 1, moved, moved + 1);
      return list;
    };
    return tensor.set_uid(index + 1).set_dim(ordered(array.sizes)).set_stride(ordered(array.strides));
  }
  Operand input(int index, bool is_in_order = false) const {
    fe::graph::Tensor_attributes tensor;
    return graph->tensor(describe(index, tensor, is_in_order).set_name("operand" + std::to_string(index)));
  }
  void output(int index, const Operand& result, bool is_in_order = false) const {
    describe(index, *result, is_in_order).set_output(true);
  }

  template <class Settings>
  Settings window() const {
    const auto spatial = [&](const auto& items) {
      return Sizes(items.begin(), items.begin() + problem_.arrays[0].rank - 2);
    };
    Settings settings;
    settings.set_padding(spatial(problem_.pads))
        .set_stride(spatial(problem_.strides))
        .set_dilation(spatial(problem_.dilations));
    return settings;
  }

  template <class Settings>
  Settings scoring(int bias, int results) const {
    Settings settings;
    settings.set_name("attention")
        .set_attn_scale(static_cast<float>(problem_.scale))
        .set_causal_mask(problem_.is_causal);
    if (bias + results < problem_.count) settings.set_bias(input(bias, true));
    return settings;
  }

  void attend() const {
    const auto [y, statistics] =
        graph->sdpa(input(0), input(1), input(2), scoring<fe::graph::SDPA_attributes>(3, 2).set_generate_stats(true));
    output(problem_.count - 2, y);
    output(problem_.count - 1, statistics, true);
    statistics->set_data_type(fe::DataType_t::FLOAT);
  }

  void attend_backward() const {
    const Operand statistics = input(4, true);
    statistics->set_data_type(fe::DataType_t::FLOAT);
    const auto gradients = graph->sdpa_backward(input(0), input(1), input(2), input(3), input(5), statistics,
                                                scoring<fe::graph::SDPA_backward_attributes>(6, 3));
    for (int i = 0; i < 3; ++i) output(problem_.count - 3 + i, gradients[i]);
  }

  const Problem& problem_;
};

/// The frontend refuses in two ways: by a status, and by throwing. This turns the first into the second.
void insist(fe::error_t status) {
  if (status.is_bad()) throw std::runtime_error(status.get_message());
}

/// A handle serves one thread at a time. A graph keeps the one that it was built with, and uses it to make its plans.
struct Handle {
  cudnnHandle_t value = nullptr;
  std::mutex mutex;

  /// With the mutex held. Each use starts here, since the last one's stream may have been destroyed.
  cudnnHandle_t on(Stream stream) const {
    if (const cudnnStatus_t status = fe::detail::set_stream(value, stream); status != CUDNN_STATUS_SUCCESS) {
      throw std::runtime_error(fe::detail::get_error_string(status));
    }
    return value;
  }
};

class DnnRoutine final : public Routine {
 public:
  DnnRoutine(Handle& handle, std::shared_ptr<fe::graph::Graph> graph, std::int64_t plan)
      : handle_(handle), graph_(std::move(graph)), plan_(plan) {}

  std::size_t scratch_bytes() const override { return graph_->get_workspace_size_plan_at_index(plan_); }

  void enqueue(std::span<std::byte* const> arrays, std::byte* scratch, Stream stream) const override try {
    std::unordered_map<std::int64_t, void*> addresses;
    for (std::int64_t id = 1; std::byte * address : arrays) addresses[id++] = address;
    const std::scoped_lock lock(handle_.mutex);
    insist(graph_->execute_plan_at_index(handle_.on(stream), addresses, scratch, plan_));
  } catch (const std::runtime_error& error) {
    throw Error(std::string("cuDNN failed: ") + error.what());
  }

  std::string record() const override try {
    std::vector<std::uint8_t> bytes;
    const std::scoped_lock lock(handle_.mutex);
    // The plan that was built last is the one that is saved.
    if (graph_->build_plan_at_index(plan_).is_bad() || graph_->serialize(bytes, false).is_bad()) return {};
    return {bytes.begin(), bytes.end()};
  } catch (const std::exception&) {
    return {};
  }

 private:
  Handle& handle_;
  std::shared_ptr<fe::graph::Graph> graph_;
  std::int64_t plan_;
};

class Dnn final : public Library {
 public:
  explicit Dnn(const Folders& folders) {
    const SharedLibrary library(folders, "libcudnn.so." + std::to_string(CUDNN_MAJOR), "cuDNN",
                                "Install it, or the pip package nvidia-cudnn-cu" + std::to_string(kRuntime) + ".");
    // The frontend opens this by its bare name.
    const SharedLibrary runtime(folders, "libcudart.so." + std::to_string(kRuntime),
                                "CUDA's runtime, which cuDNN needs,",
                                "Install the CUDA toolkit, or the pip package nvidia-cuda-runtime.");
    fe::cudnn_dlhandle = library.handle();
    if (const cudnnStatus_t status = fe::detail::create_handle(&handle_.value); status != CUDNN_STATUS_SUCCESS) {
      throw OptionError(std::string("cuDNN cannot start: ") + fe::detail::get_error_string(status) + ".");
    }
  }

  std::string title() const override {
    return "cuDNN " + std::to_string(fe::detail::get_backend_version()) + " " + std::to_string(CUDNN_FRONTEND_VERSION);
  }

  Candidates candidates(const Problem& problem, int most) override try {
    const std::shared_ptr<fe::graph::Graph> graph = Drawing(problem).graph;
    const std::scoped_lock lock(handle_.mutex);
    insist(graph->validate());
    insist(graph->build_operation_graph(handle_.on(nullptr)));
    insist(graph->create_execution_plans({fe::HeurMode_t::A, fe::HeurMode_t::FALLBACK}));
    if (problem.kind < Attention) {
      // To compile a convolution takes longer than to time all those that come compiled.
      graph->deselect_workspace_greater_than(kMostScratch)
          .deselect_behavior_notes({fe::BehaviorNote_t::RUNTIME_COMPILATION});
    }
    if (problem.element == Problem::Element::Float32) {
      graph->deselect_numeric_notes({fe::NumericalNote_t::DOWN_CONVERT_INPUTS});
      if (!problem.allows_tf32) graph->deselect_numeric_notes({fe::NumericalNote_t::TENSOR_CORE});
    }
    insist(graph->check_support());
    Candidates found;
    for (std::int64_t plan = 0; plan < graph->get_execution_plan_count() && std::ssize(found.routines) < most; ++plan) {
      if (auto status = graph->build_plan_at_index(plan); status.is_good()) {
        found.routines.push_back(std::make_unique<DnnRoutine>(handle_, graph, plan));
      } else if (found.refusal.empty() || found.refusal.starts_with("Deselecting")) {  // which is our own doing
        found.refusal = status.get_message();
      }
    }
    return found;
  } catch (const std::exception& error) {
    // Where no engine fits, the first line says only that.
    const std::string_view message = error.what();
    const std::size_t reason = message.find("Reason: ");
    return {.refusal = std::string(message.substr(reason == std::string_view::npos ? 0 : reason))};
  }

  std::unique_ptr<Routine> restore(const Problem& /*problem*/, std::string_view record) override try {
    const auto graph = new_graph();
    const std::vector<std::uint8_t> bytes(record.begin(), record.end());
    const std::scoped_lock lock(handle_.mutex);
    if (graph->deserialize(handle_.on(nullptr), bytes, false, false).is_bad()) return nullptr;
    return std::make_unique<DnnRoutine>(handle_, graph, 0);
  } catch (const std::exception&) {
    return nullptr;
  }

 private:
  static constexpr int kRuntime = CUDA_VERSION / 1000;
  Handle handle_;
};

}  // namespace

extern "C" [[gnu::visibility("default")]] Library* intaglio_open_cudnn(const Folders& folders) {
  return new Dnn(folders);
}

}  // namespace intaglio::cuda
