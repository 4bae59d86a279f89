#include "session/team.h"

#include "base/layout.h"
#include "base/text.h"
#include "base/thread_pool.h"
#include "collectives/group.h"
#include "cuda/backend.h"

namespace intaglio {
namespace {

Team::Mode mode_asked_for(const TrainingOptions& options) {
  const Names names{"none", "replicated", "sharded", "pipeline"};
  const auto name = options.distributed.empty() ? names.begin() : std::ranges::find(names, options.distributed);
  if (name == names.end()) {
    fail<OptionError>("distributed cannot be {}. {}", quote(options.distributed),
                      suggestion(options.distributed, names));
  }
  const auto mode = static_cast<Team::Mode>(name - names.begin());
  if (options.micro_batches < 0) fail<OptionError>("micro_batches must be positive, not {}", options.micro_batches);
  if (mode != Team::Mode::Pipeline && (options.micro_batches > 0 || !options.stages.empty())) {
    fail<OptionError>(R"(stages and micro_batches need distributed="pipeline")");
  }
  if (mode == Team::Mode::Pipeline && options.sync_batch_norm) {
    fail<OptionError>("sync_batch_norm does not apply to a pipeline, where micro_batches=1 has that effect");
  }
  return mode;
}

}  // namespace

Team::Team(const TrainingOptions& options) {
  const Mode mode = mode_asked_for(options);
  if (mode == Mode::Alone || process_count() == 1) return;
  mode_ = mode;
  group_ = &collectives::Group::world();
  index_ = group_->index();
  count_ = group_->count();
}

TrainingOptions Team::settled(TrainingOptions options) const {
  if (is_alone()) return options;
  if (options.threads == 0) options.threads = std::max(available_cores() / group_->core_sharers(), 1);
  if (options.device == "cuda") options.device += text(":{}", group_->local_index() % std::max(cuda::gpu_count(), 1));
  if (!is_leader()) options.on_notice = [](const std::string&) {};
  return options;
}

void Team::run_together(std::string_view topic, const std::function<void()>& work) const {
  group_->together(std::string(topic), work);
}

void Team::agree(std::string_view fact) const {
  if (group_) group_->agree(fact);
}

void Team::agree_on(const TensorMap& values) const {
  if (group_) group_->agree("the values " + digest_of(values));
}

std::int64_t Team::meetings() const { return group_ ? group_->meetings() : 0; }

Reals Team::combined(std::string_view what, Reals numbers, double (*combine)(double, double)) const {
  if (is_alone()) return numbers;
  const Reals all = group_->gather(what, numbers);
  for (std::size_t i = 0; i < all.size(); ++i) {
    double& result = numbers[i % numbers.size()];
    result = i < numbers.size() ? all[i] : combine(result, all[i]);
  }
  return numbers;
}

Reals Team::sum(std::string_view what, Reals numbers) const {
  return combined(what, std::move(numbers), [](double a, double b) { return a + b; });
}

Reals Team::greatest(std::string_view what, Reals numbers) const {
  return combined(what, std::move(numbers), [](double a, double b) { return std::max(a, b); });
}

int Team::greatest(std::string_view what, int number) const {
  return is_alone() ? number : static_cast<int>(greatest(what, Reals{static_cast<double>(number)})[0]);
}

std::optional<std::string> Team::first(std::string_view what, const std::optional<std::string>& own) const {
  if (is_alone()) return own;
  for (const std::string& each : group_->gather(what, own ? "+" + *own : "")) {
    if (!each.empty()) return each.substr(1);
  }
  return std::nullopt;
}

std::string digest_of(std::string_view bytes) {
  return text("{:08x}", static_cast<std::uint32_t>(std::hash<std::string_view>()(bytes)));
}

std::string digest_of(const TensorMap& tensors) {
  std::string parts;
  for (const auto& [name, tensor] : tensors) {
    parts += text("{} {} ", name, tensor.type());
    if (tensor.dtype() == DType::String) {
      parts += joined(tensor.to_strings());
    } else if (!is_container(tensor.dtype()) && tensor.gpu() < 0) {
      parts += digest_of({reinterpret_cast<const char*>(tensor.data()), tensor.bytes()});
    }
  }
  return digest_of(parts);
}

}  // namespace intaglio
