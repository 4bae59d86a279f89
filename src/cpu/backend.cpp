#include "cpu/backend.h"

#include <chrono>

#include "cpu/kernel.h"
#include "ir/op.h"

namespace intaglio::cpu {
namespace {

bool always(const Node& /*node*/) { return true; }
bool is_float32(const Node& node) { return node.type().dtype == DType::Float32; }
bool is_wide(const Node& node) { return !is_narrow_float(node.type().dtype); }

bool is_plain_pooling(const Node& node) {
  const Ints& size = node.attributes.ints("size");
  return is_float32(node) && (size.size() == 1 || size.size() == 2) && element_count(size) <= 256;
}

bool first_over_first(std::size_t input, std::size_t output) { return input == 0 && output == 0; }
/// The gradient stands between the weight and its moments.
bool each_over_its_own(std::size_t input, std::size_t output) { return input == (output == 0 ? 0 : output + 1); }

struct KernelKind {
  const Op* op;
  Kernel (*compile)(const Step&, const Machine&);
  bool (*accepts)(const Node&) = always;
  bool takes_strides = false;
  bool (*may_overwrite)(std::size_t input, std::size_t output) = nullptr;
};

constexpr std::array kKernelKinds{
    KernelKind{.op = &op::MatMul, .compile = compile_product, .accepts = is_wide, .takes_strides = true},
    KernelKind{.op = &op::Pad, .compile = compile_placement, .takes_strides = true},
    KernelKind{.op = &op::Concat, .compile = compile_placement, .takes_strides = true},
    KernelKind{.op = &op::OverlapAdd, .compile = compile_placement, .takes_strides = true},
    KernelKind{.op = &op::Gather, .compile = compile_gather, .takes_strides = true},
    KernelKind{
        .op = &op::Scatter, .compile = compile_scatter, .takes_strides = true, .may_overwrite = first_over_first},
    KernelKind{.op = &op::Require, .compile = compile_require, .may_overwrite = first_over_first},
    KernelKind{.op = &op::Random, .compile = compile_random},
    KernelKind{.op = &op::Loop, .compile = compile_loop},
    KernelKind{.op = &op::CountTrips, .compile = compile_loop},
    KernelKind{.op = &op::Host, .compile = compile_host},
    KernelKind{.op = &op::MaxPool, .compile = compile_pooling, .accepts = is_plain_pooling},
    KernelKind{.op = &op::MaxPoolGradient, .compile = compile_pooling, .accepts = is_plain_pooling},
    KernelKind{
        .op = &op::SgdUpdate, .compile = compile_update, .accepts = is_float32, .may_overwrite = each_over_its_own},
    KernelKind{
        .op = &op::AdamUpdate, .compile = compile_update, .accepts = is_float32, .may_overwrite = each_over_its_own},
};

const KernelKind* find_kind(const Node& node) {
  const auto* kind = std::ranges::find(kKernelKinds, node.op, &KernelKind::op);
  return kind != kKernelKinds.end() && kind->accepts(node) ? kind : nullptr;
}

const KernelKind& kind_of(const Node& node) {
  const KernelKind* kind = find_kind(node);
  if (!kind) fail("the CPU has no kernel for {} of {}", node.op->name, node.type());
  return *kind;
}

void run_timed(const std::vector<Kernel>& kernels, const Frame& frame) {
  for (std::size_t i = 0; i < kernels.size(); ++i) {
    const auto start = std::chrono::steady_clock::now();
    kernels[i].run(frame);
    frame.seconds[i] = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }
}

class Program final : public Executable {
 public:
  Program(const Plan& plan, const Machine& machine, ThreadPool& pool)
      : kernel_(compile_plan(plan, machine)), pool_(pool) {}

  std::size_t scratch_bytes() const override { return kernel_.scratch_bytes; }

  void run(const Invocation& in) const override { kernel_.run({in.buffers, in.scratch, pool_, in.kept, in.seconds}); }

 private:
  Kernel kernel_;
  ThreadPool& pool_;
};

class CpuBackend final : public Backend {
 public:
  explicit CpuBackend(const Machine& machine) : machine_(machine), pool_(machine.threads) {}

  std::string_view target() const override { return name_of(machine_.target); }
  Ceilings measure_ceilings() const override { return cpu::measure_ceilings(machine_, pool_); }
  bool has_kernel(const Node& node) const override { return find_kind(node) != nullptr; }
  bool takes_strides(const Node& node) const override { return kind_of(node).takes_strides; }

  bool may_overwrite(const Node& node, std::size_t input, std::size_t output) const override {
    const auto rule = kind_of(node).may_overwrite;
    return rule && rule(input, output);
  }

  std::unique_ptr<Executable> compile(const Plan& plan) const override {
    return std::make_unique<Program>(plan, machine_, pool_);
  }

 private:
  Machine machine_;
  mutable ThreadPool pool_;
};

}  // namespace

Kernel compile_plan(const Plan& plan, const Machine& machine) {
  const auto is_empty = [](const Access& output) { return element_count(output.layout.shape) == 0; };
  std::vector<Kernel> kernels;
  std::size_t scratch_bytes = 0;
  for (const Step& step : plan.steps) {
    if (std::ranges::all_of(step.outputs, is_empty)) {
      kernels.push_back({[](const Frame&) {}});
      continue;
    }
    kernels.push_back(step.node ? kind_of(*step.node).compile(step, machine) : compile_region(step, machine));
    scratch_bytes = std::max(scratch_bytes, kernels.back().scratch_bytes);
  }
  return {[kernels = std::move(kernels)](const Frame& frame) {
            if (!frame.seconds.empty()) return run_timed(kernels, frame);
            for (const Kernel& kernel : kernels) kernel.run(frame);
          },
          scratch_bytes};
}

std::unique_ptr<Backend> make_backend(int threads, Target target) {
  return std::make_unique<CpuBackend>(Machine{target, threads});
}

}  // namespace intaglio::cpu
