// How a Trainer joins the other processes, and what it holds as one of them.
#include <sys/mman.h>
#include <unistd.h>

#include "base/layout.h"
#include "base/memory.h"
#include "base/text.h"
#include "collectives/group.h"
#include "session/trainer.h"

namespace intaglio {
namespace {

std::string settings_text(const Attributes& attributes) {
  std::string all;
  for (const auto& [name, value] : attributes) {
    all += name + "=";
    if (const auto* integer = std::get_if<std::int64_t>(&value)) all += text("{} ", *integer);
    if (const auto* real = std::get_if<double>(&value)) all += text("{} ", *real);
    if (const auto* string = std::get_if<std::string>(&value)) all += *string + " ";
    if (const auto* ints = std::get_if<Ints>(&value)) all += text("{} ", *ints);
    if (const auto* tensor = std::get_if<Tensor>(&value)) all += digest_of({{"", *tensor}});
    const auto* reals = std::get_if<Reals>(&value);
    for (const double real : reals ? *reals : Reals()) all += text("{} ", real);
  }
  return all;
}

void list_operations(const Blueprint& blueprint, Names& facts) {
  for (const Blueprint::Operation& operation : blueprint.operations()) {
    const Ints inputs(operation.inputs.begin(), operation.inputs.end());
    facts.push_back(text("{}, with the inputs and attributes {}", operation.origin->description,
                         digest_of(text("{}{}", inputs, settings_text(operation.attributes)))));
    for (const auto& [name, body] : operation.bodies) list_operations(*body.blueprint, facts);
  }
}

void list_losses(const Loss& loss, Names& facts) {
  facts.push_back(
      text("a loss of {} and {}, of the kind and settings {}", quote(loss.prediction), quote(loss.target),
           digest_of(text("{} {} {}", static_cast<int>(loss.kind), loss.factor, settings_text(loss.settings)))));
  for (const Loss& term : loss.terms) list_losses(term, facts);
}

/// A line for each thing that would make two processes train apart.
std::string facts_of(const Trainer& trainer) {
  const TrainingOptions& options = trainer.options;
  Names facts;
  const auto add = [&](std::string_view option, const auto& value) { facts.push_back(text("{}={}", option, value)); };
  const auto add_optional = [&](std::string_view option, const auto& value) {
    value ? add(option, *value) : add(option, "None");
  };
  add("distributed", options.distributed);
  add("sync_batch_norm", options.sync_batch_norm);
  add("stages", listed(options.stages));
  add("micro_batches", options.micro_batches);
  add("optimizer", options.optimizer.name());
  for (const auto& [setting, value] : options.optimizer.settings()) add(setting, value);
  add("accumulate", options.accumulate);
  add("accumulate_reduction", options.accumulate_reduction);
  add_optional("clip_norm", options.clip_norm);
  add_optional("clip_value", options.clip_value);
  add_optional("loss_scale", options.loss_scale);
  add("loss_scale_interval", options.loss_scale_interval);
  add_optional("training_mode", options.training_mode);
  add("device", options.device.substr(0, options.device.find(':')));
  add("precision", options.precision);
  add("check_finite", options.check_finite);
  add("seed", options.seed);
  list_losses(options.loss, facts);
  for (const auto& [name, tensor] : trainer.engine.initializers) {
    facts.push_back(text("the weight {} as {}", quote(name), tensor.type()));
  }
  list_operations(trainer.engine.blueprint(), facts);
  for (const std::string& name : trainer.choice.trainable) facts.push_back(text("{} to train", quote(name)));
  return joined(facts, "\n");
}

/// In the order in which the backward pass finishes them. An embedding has one to itself.
std::vector<Ints> buckets_of(const Trainer& trainer, const Embeddings& embeddings) {
  constexpr std::size_t kFullBytes = 8 << 20;
  constexpr std::size_t kMostWeights = 48;
  const Blueprint& blueprint = trainer.engine.blueprint();
  const Names& weights = trainer.choice.trainable;
  // A node that only transposes or casts a weight may stand anywhere, so what counts is the first use with data.
  std::vector<bool> is_data(blueprint.tensors().size());
  for (const int input : blueprint.parameters) is_data[input] = true;
  const std::vector<Blueprint::Operation>& operations = blueprint.operations();
  std::vector<bool> reads_data;
  for (const Blueprint::Operation& operation : operations) {
    reads_data.push_back(
        std::ranges::any_of(operation.inputs, [&](int input) { return input >= 0 && is_data[input]; }));
    for (const int output : operation.outputs) {
      if (output >= 0) is_data[output] = reads_data.back();
    }
  }
  std::vector<std::size_t> first_use(is_data.size(), operations.size());
  for (std::size_t place = operations.size(); place-- > 0;) {
    std::size_t use = reads_data[place] ? place : operations.size();
    for (const int output : operations[place].outputs) use = output >= 0 ? std::min(use, first_use[output]) : use;
    for (const int input : operations[place].inputs) {
      if (input >= 0) first_use[input] = std::min(first_use[input], use);
    }
  }

  Ints order = range(std::ssize(weights));
  std::ranges::stable_sort(order, std::greater(), [&](std::int64_t i) { return first_use[blueprint.at(weights[i])]; });
  std::vector<Ints> buckets;
  std::size_t bytes = kFullBytes;
  for (const std::int64_t weight : order) {
    const bool is_table = embeddings.contains(weight);
    if (is_table || bytes >= kFullBytes || buckets.back().size() == kMostWeights) {
      buckets.emplace_back();
      bytes = 0;
    }
    buckets.back().push_back(weight);
    bytes += is_table ? kFullBytes : trainer.engine.state.at(weights[weight]).bytes();
  }
  return buckets;
}

/// The tensor keeps its address, and its pages take no memory until they are written again.
void give_back_pages([[maybe_unused]] Tensor& tensor) {
#ifdef __linux__
  const auto page = static_cast<std::uintptr_t>(sysconf(_SC_PAGESIZE));
  const auto address = reinterpret_cast<std::uintptr_t>(tensor.data());
  const std::uintptr_t skipped = round_up(address, page) - address;
  if (tensor.bytes() > skipped) {
    madvise(tensor.data() + skipped, (tensor.bytes() - skipped) / page * page, MADV_DONTNEED);
  }
#endif
}

}  // namespace

void Trainer::join_team() {
  if (options.distributed.empty() && process_count() > 1 && process_index() == 0) {
    notice(text(R"(this is one of {} processes, and each trains by itself. distributed="replicated" makes them train )"
                R"(together, and distributed="none" turns this notice off.)",
                process_count()));
  }
  for (const std::string& end : options.stages) located([] { return "stages"; }, [&] { engine.blueprint().at(end); });
  if (team.is_alone()) return;
  if (!options.stages.empty() && std::ssize(options.stages) != team.count() - 1) {
    fail<OptionError>("stages names {} tensors, but {} processes need {}", options.stages.size(), team.count(),
                      team.count() - 1);
  }
  std::vector<collectives::Parcel> weights;
  for (auto& [name, tensor] : engine.initializers) {
    if (tensor.dtype() != DType::String) weights.push_back({tensor.data(), tensor.bytes(), 0});
  }
  team.group().run(facts_of(*this), [&](collectives::Link& link) { link.broadcast(weights); });
  notice(text("{} processes train together ({}), with {} thread{} in the first.", team.count(), options.distributed,
              options.threads, options.threads == 1 ? "" : "s"));
  if (team.group().was_unbound()) {
    notice("mpirun's default binding would leave cores idle, so it is undone. Any --bind-to is kept.");
  }
}

/// A bucket's weights are laid end to end and cut evenly, so most lie whole with one process. Muon needs all to.
void Trainer::fill_buckets() {
  if (!team.splits_batches()) return;
  const bool needs_wholes = team.mode() == Team::Mode::Sharded && options.optimizer.name() == "Muon";
  Ints loads(team.count());
  for (Ints& weights : buckets_of(*this, embeddings_)) {
    Bucket& bucket = buckets_.emplace_back(Bucket{std::move(weights)});
    const auto tensor = [&](std::int64_t weight) -> const Tensor& { return engine.state.at(choice.trainable[weight]); };
    std::int64_t total = 0;
    for (const std::int64_t weight : bucket.weights) total += tensor(weight).size();
    for (std::int64_t start = 0; const std::int64_t weight : bucket.weights) {
      const std::int64_t size = tensor(weight).size();
      collectives::Bounds& bounds = bucket.bounds.emplace_back(range(team.count() + 1));
      for (std::int64_t& bound : bounds) {
        bound = std::clamp<std::int64_t>((total * bound / team.count()) - start, 0, size);
      }
      start += size;
      if (needs_wholes) {
        const auto least = std::ranges::min_element(loads);
        bounds = collectives::held_by(static_cast<int>(least - loads.begin()), size, team.count());
        *least += size;
      }
      if (team.divides_state()) holdings.assign(choice.trainable[weight], tensor(weight).shape(), bounds);
    }
  }
  holdings.divide(engine.state);
}

void Trainer::take_stage(collectives::Staging staging) {
  std::string owners;
  for (const auto& [name, owner] : staging.owners) owners += text("{} {} ", name, owner);
  team.agree("the stages " + digest_of(owners));
  staging_ = std::move(staging);
  for (const std::string& name : choice.trainable) {
    const Tensor& weight = engine.state.at(name);
    holdings.assign(name, weight.shape(), collectives::held_by(staging_->owners.at(name), weight.size(), team.count()));
  }
  engine.edit_state();
  engine.forget_programs();
  holdings.divide(engine.state);
  drop_others_weights();
}

bool Trainer::holds(std::string_view weight) const {
  if (!staging_ || has_all_weights_) return true;
  const auto owner = staging_->owners.find(weight);
  return owner == staging_->owners.end() || owner->second == team.index();
}

void Trainer::drop_others_weights() {
  has_all_weights_ = false;
  for (TensorMap* tensors : {&engine.initializers, &engine.state}) {
    for (auto& [name, tensor] : *tensors) {
      if (!holds(name)) give_back_pages(tensor);
    }
  }
}

void Trainer::with_all_weights(std::string_view topic, const std::function<void()>& work) {
  if (team.mode() != Team::Mode::Pipeline) return work();
  const auto drop = [](Trainer* self) { self->drop_others_weights(); };
  const std::unique_ptr<Trainer, decltype(drop)> loan(this, drop);
  team.together(topic, [&] {
    engine.fetch_weights();
    std::vector<collectives::Parcel> weights;
    for (auto& [name, initial] : engine.initializers) {
      if (!staging_ || !staging_->owners.contains(name)) continue;
      Tensor& tensor = engine.state.contains(name) ? engine.state.at(name) : initial;
      weights.push_back({tensor.data(), tensor.bytes(), staging_->owners.at(name)});
    }
    team.group().run(text("{} weights to gather", weights.size()),
                     [&](collectives::Link& link) { link.broadcast(weights); });
    has_all_weights_ = true;
    work();
  });
}

}  // namespace intaglio
