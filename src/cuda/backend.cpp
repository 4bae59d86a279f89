#include "cuda/backend.h"

#include <charconv>
#include <mutex>

#include "collectives/transfer.h"
#include "cuda/kernels.h"
#include "cuda/lower.h"
#include "cuda/ops.h"
#include "cuda/problems.h"
#include "cuda/workshop.h"
#include "ir/fused.h"
#include "patterns/registry.h"
#include "plan/planner.h"

namespace intaglio::cuda {
namespace {

bool runs_by_host(const Node& node) {
  return node.is(op::Loop) || node.is(op::CountTrips) || node.is(op::Host) || is_collective(node);
}

class CudaBackend final : public GpuBackend {
 public:
  CudaBackend(Device& device, const Options& options) : device_(device), workshop_(device, options) {}

  std::string_view target() const override { return device_.driver().facts().architecture; }
  int gpu() const override { return device_.number(); }
  Ceilings measure_ceilings() const override { return cuda::measure_ceilings(workshop_); }

  Graph lower(Graph graph, const PatternList& patterns,
              const std::function<Graph(Graph, const PatternList&)>& rewrite) const override {
    const auto named = [&](std::string_view name) {
      const auto found = std::ranges::find(patterns, name, &Pattern::name);
      return found == patterns.end() ? nullptr : *found;
    };
    const std::scoped_lock context(device_);
    const Pattern attention{.name = "CudaAttention", .rewrite = AttentionLowering(device_, options())};
    const Pattern padding{.name = "CudaPadding", .rewrite = pad_evenly};
    const Pattern matrices{.name = "CudaMatrices", .rewrite = as_matrices};
    const Pattern casts{.name = "CudaCasts", .rewrite = cancel_casts};
    const Pattern placing{.name = "CudaPlacing", .rewrite = place_narrow};
    const std::optional<DType> narrow = narrow_type(options().precision);
    const Pattern pooling{.name = "CudaPooling", .rewrite = [&](const Site& at) { return pool_narrow(at, *narrow); }};
    const Pattern bias{.name = "FuseEpilogues", .rewrite = add_terms_in_product};
    // The first two must see their composites before those are decomposed. The fusions are written for the CPU.
    PatternList first{&attention, &padding};
    std::ranges::copy_if(patterns, std::back_inserter(first), [&](const Pattern* pattern) {
      return pattern->name != bias.name && pattern->name != "FuseUpdates";
    });
    first.insert(first.end(), {&matrices, &casts, &placing});
    if (narrow) first.push_back(&pooling);
    if (named(bias.name)) first.push_back(&bias);
    graph = rewrite(std::move(graph), first);

    const Pattern filters{.name = "CudaFilters", .rewrite = turn_filter};
    const Pattern frozen{.name = "CudaWeights", .rewrite = std::ref(prepared_)};
    PatternList second{&filters, &frozen};
    if (const Pattern* merging = named(kMergeDuplicates)) second.push_back(merging);
    graph = rewrite(std::move(graph), second);
    constexpr std::int64_t kSmallWeight = 1 << 14;
    if (named("FuseUpdates")) bundle_weights(graph, options().is_thrifty ? kSmallWeight : INT64_MAX);
    return graph;
  }

  void join_steps(Plan& plan, const PlanOptions& planning) const override {
    if (planning.fuse) join_regions(plan);
  }

  bool has_kernel(const Node& node) const override {
    if (!is_convolution(node)) return is_for_library(node) || is_bundle(node) || runs_by_host(node) || generates(node);
    if (!suits_cudnn(node)) return false;
    const std::scoped_lock context(device_);
    const Choice choice = device_.choose(problem_of(node, options().precision));
    if (!choice.routine) {
      options().notice(text("a convolution runs as plain products, which is slower, because {}", choice.refusal));
    }
    return choice.routine != nullptr;
  }

  bool takes_strides(const Node& node, std::size_t input, const Layout& layout) const override {
    if (is_for_library(node)) {
      return is_left_out(node, input) || layout_for_library(node, input, layout) == layout;
    }
    return is_bundle(node) ? bundle_takes_strides(node, input)
                           : !runs_by_host(node) && generated_takes_strides(node, input, layout);
  }

  bool may_overwrite(const Node& node, std::size_t input, std::size_t output) const override {
    if (is_bundle(node)) return bundle_may_overwrite(node, input, output);
    if (is_collective(node)) return collectives::may_overwrite(node, input, output);
    return !runs_by_host(node) && generated_may_overwrite(node, input, output);
  }

  std::unique_ptr<Executable> compile(const Plan& plan) const override { return make_executable(plan, workshop_); }

  void fetch_state(const NameFilter& is_wanted) override {
    const std::scoped_lock lock(workshop_);
    workshop_.store.fetch(is_wanted);
  }

  void edit_state() override {
    const std::scoped_lock lock(workshop_);
    workshop_.store.release_to_host();
  }

  std::int64_t room_for(const Plan& plan) override {
    // For the libraries' scratch memory, their code and the graphs.
    constexpr std::int64_t kReserve = std::int64_t{1} << 30;
    const std::scoped_lock lock(workshop_);
    auto room = static_cast<std::int64_t>(device_.driver().free_bytes() + workshop_.arena.bytes);
    room -= std::min(kReserve, room / 8);
    for (const Workshop::Block& box : workshop_.boxes) room += static_cast<std::int64_t>(box.bytes);
    const int boxes = plan.updates.empty() ? 1 : 2;
    for (const Buffer& buffer : plan.buffers) {
      if (buffer.place == Place::Arena || buffer.overwrites != kNone) continue;
      const int copies = buffer.place == Place::State      ? !workshop_.store.has_state(buffer.name)
                         : buffer.place == Place::Constant ? !workshop_.store.has_constant(buffer.constant)
                                                           : boxes;
      room -= copies * static_cast<std::int64_t>(buffer.bytes);
    }
    return room;
  }

 private:
  const Options& options() const { return workshop_.options; }

  Device& device_;
  mutable Workshop workshop_;
  mutable PreparedWeights prepared_;
};

}  // namespace

std::optional<int> gpu_named(std::string_view device) {
  constexpr std::string_view kPrefix = "cuda:";
  if (device == "cuda") return 0;
  if (!device.starts_with(kPrefix)) return std::nullopt;
  int number = -1;
  const auto [end, error] = std::from_chars(device.data() + kPrefix.size(), device.data() + device.size(), number);
  return error == std::errc() && end == device.data() + device.size() && number >= 0 ? std::optional(number)
                                                                                     : std::nullopt;
}

std::unique_ptr<GpuBackend> make_backend(const Options& options) {
  Device& device = Device::open(options.gpu);
  const std::scoped_lock context(device);
  return std::make_unique<CudaBackend>(device, options);
}

}  // namespace intaglio::cuda
