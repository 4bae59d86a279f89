#include "cuda/action.h"

#include <utility>

#include "base/memory.h"
#include "collectives/transfer.h"
#include "cuda/ops.h"
#include "cuda/problems.h"
#include "ir/host.h"
#include "ir/op.h"

namespace intaglio::cuda {
namespace {

/// Its operands go to the host and its results come back. Strings are addresses, which the GPU only ever moves.
Action host_action(const Step& step) {
  const auto enqueue = [inputs = step.inputs, outputs = step.outputs, kernel = step.node->attributes.kernel("kernel"),
                        origin = step.node->origin](const Frame& frame) {
    const Pass& pass = frame.pass;
    Tensors operands;
    for (const Access& input : inputs) {
      Tensor& operand = operands.emplace_back(Tensor::empty({input.dtype, input.layout.shape}));
      pass.driver.copy(operand.data(), frame.at(input), operand.bytes(), pass.stream);
    }
    pass.settle();
    const Tensors results = run(*kernel, origin.get(), operands);
    for (std::size_t i = 0; i < results.size(); ++i) {
      pass.driver.copy(frame.at(outputs[i]), results[i].data(), results[i].bytes(), pass.stream);
      if (results[i].dtype() == DType::String) pass.kept.push_back(results[i]);
    }
    pass.settle();
  };
  return {.enqueue = enqueue, .needs_host = true};
}

Action collective_action(const Step& step) {
  const auto enqueue = [inputs = step.inputs, outputs = step.outputs, transfer = collectives::transfer_for(*step.node),
                        commits = step.node->is(op::Commit)](const Frame& frame) {
    const Pass& pass = frame.pass;
    const auto addresses = [&](const std::vector<Access>& accesses) {
      std::vector<std::byte*> found;
      for (const Access& access : accesses) found.push_back(frame.at(access));
      return found;
    };
    const collectives::Gpu gpu{pass.stream,
                               [&](std::byte* to, const std::byte* from, std::size_t bytes) {
                                 pass.driver.copy(to, from, bytes, pass.stream);
                               },
                               [&] { pass.driver.synchronize(pass.stream); }};
    if (commits) pass.settle();
    transfer(addresses(inputs), addresses(outputs), &gpu);
  };
  return {.enqueue = enqueue, .needs_host = true};
}

/// Each member is one launch with no scratch memory.
Action bundle_action(const Step& step, const Setting& setting, Assembler& assembler) {
  std::vector<Launch> launches;
  for_members(step, [&](const Step& member) {
    Kernels kernels = generate(member, setting);
    expect(kernels.launches.size() <= 1 && kernels.scratch_bytes == 0, "{} cannot be bundled", step.node->op->name);
    std::ranges::move(kernels.launches, std::back_inserter(launches));
  });
  return assembler.launching({side_by_side(std::move(launches))});
}

bool writes_state(const Step& step, std::span<const Buffer> buffers) {
  return std::ranges::any_of(step.outputs,
                             [&](const Access& output) { return buffers[output.buffer].place == Place::State; });
}

/// Only generated kernels look at the status before they write state. For others, the host must.
Action after_settling(Action action) {
  action.enqueue = [work = std::move(action.enqueue)](const Frame& frame) {
    frame.pass.settle();
    work(frame);
  };
  action.needs_host = true;
  return action;
}

/// Gives the action its own part of the scratch memory, and makes it say what it touches.
void place(Action& action, const Step& step, const Plan& plan, std::size_t scratch_offset) {
  struct Use {
    int buffer;
    std::size_t bytes;
    bool writes;
  };
  std::vector<Use> uses;
  for (const Access& input : step.inputs) uses.push_back({input.buffer, plan.buffers[input.buffer].bytes, false});
  for (const Access& output : step.outputs) uses.push_back({output.buffer, plan.buffers[output.buffer].bytes, true});
  const bool checks = step.node && step.node->is(op::Require);
  const std::size_t status_bytes = checks || writes_state(step, plan.buffers) ? sizeof(Status) : 0;
  action.enqueue = [=, work = std::move(action.enqueue), scratch_bytes = action.scratch_bytes,
                    is_loop = step.body != nullptr](const Frame& frame) {
    const Frame own{frame.buffers, frame.scratch + scratch_offset, frame.pass};
    if (frame.pass.branches && !is_loop) {
      std::vector<Touch> touches{{own.scratch, scratch_bytes, true}, {frame.pass.status, status_bytes, checks}};
      for (const Use& use : uses) touches.push_back({frame.buffers[use.buffer], use.bytes, use.writes});
      frame.pass.branches->begin(touches);
    }
    work(own);
  };
}

}  // namespace

void Tables::raise(const Status& status) const {
  if (status.check == 0) return;
  const Requirement& failed = requirements.at(status.check - 1);
  fail_requirement(failed.attributes, failed.origin.get(), Tensor::borrow({failed.dtype, {}}, &status.value), 0);
}

void Pass::settle() const {
  Status found;
  driver.copy(reinterpret_cast<std::byte*>(&found), status, sizeof found, stream);
  driver.synchronize(stream);
  tables.raise(found);
}

bool is_aligned(const Access& access, const Setting& setting) {
  return !contains(setting.unaligned, access.buffer) &&
         access.layout.offset * size_of(access.dtype) % kOperandAlignment == 0;
}

Actions Assembler::assemble(const Plan& plan, std::vector<int> unaligned) {
  // Steps that share scratch memory must take turns, so they get a little more than any one needs, and go round it.
  constexpr std::size_t kSpareScratch = 64 << 20;
  Setting setting{plan.buffers, std::move(unaligned), 1, device.driver().facts().multiprocessors};
  Actions actions;
  std::size_t largest = 0;
  for (const Step& step : plan.steps) {
    largest = std::max(largest, actions.steps.emplace_back(action_of(step, setting)).scratch_bytes);
  }
  for (std::size_t i = 0, offset = 0; i < plan.steps.size(); ++i) {
    Action& action = actions.steps[i];
    if (offset + action.scratch_bytes > largest + std::min(3 * largest, kSpareScratch)) offset = 0;
    place(action, plan.steps[i], plan, offset);
    offset += round_up(action.scratch_bytes, kDeviceAlignment);
    actions.scratch_bytes = std::max(actions.scratch_bytes, offset);
    actions.needs_host |= action.needs_host;
    actions.launches += action.launches;
  }
  return actions;
}

Action Assembler::action_of(const Step& step, Setting& setting) {
  const auto is_empty = [](const Access& output) { return element_count(output.layout.shape) == 0; };
  if (step.node && is_collective(*step.node)) return collective_action(step);
  if (std::ranges::all_of(step.outputs, is_empty)) return {};
  if (!step.node) return generated(step, setting);
  const Node& node = *step.node;
  if (node.is(op::Host)) return host_action(step);
  if (is_bundle(node)) return bundle_action(step, setting, *this);
  if (step.body || is_for_library(node)) {
    Action action = (step.body ? loop_action : library_action)(step, setting, *this);
    return writes_state(step, setting.buffers) ? after_settling(std::move(action)) : action;
  }
  if (node.is(op::Require)) {
    tables_.requirements.push_back({node.attributes, node.origin, node[0].dtype()});
    setting.check = tables_.requirements.size();
  }
  return generated(step, setting);
}

Action Assembler::generated(const Step& step, const Setting& setting) { return launching(generate(step, setting)); }

Action Assembler::launching(Kernels kernels) {
  std::vector<std::size_t> functions;
  for (Launch& launch : kernels.launches) {
    const auto [known, is_new] = source_numbers_.try_emplace(std::exchange(launch.source, {}), sources_.size());
    if (is_new) sources_.push_back(known->first);
    functions.push_back(known->second);
  }
  const auto enqueue = [functions, launches = std::move(kernels.launches)](const Frame& frame) {
    const Pass& pass = frame.pass;
    std::vector<std::uintptr_t> parameter;
    for (std::size_t i = 0; i < launches.size(); ++i) {
      parameter.clear();
      for (const Word& word : launches[i].words) {
        const std::byte* base = word.base == Word::Base::Buffer    ? frame.buffers[word.buffer]
                                : word.base == Word::Base::Scratch ? frame.scratch
                                : word.base == Word::Base::Status  ? pass.status
                                                                   : nullptr;
        parameter.push_back(reinterpret_cast<std::uintptr_t>(base) + word.value);
      }
      pass.driver.launch(pass.tables.functions[functions[i]], launches[i].blocks, launches[i].threads, parameter.data(),
                         pass.stream);
    }
  };
  return {enqueue, kernels.scratch_bytes, false, static_cast<double>(functions.size())};
}

std::size_t Assembler::constant(const Tensor& tensor) {
  tables_.constants.emplace_back(tensor, nullptr);
  return tables_.constants.size() - 1;
}

Tables Assembler::finish(int threads) && {
  tables_.functions = device.functions(sources_, threads);
  return std::move(tables_);
}

}  // namespace intaglio::cuda
