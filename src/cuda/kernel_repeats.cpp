// Weighs the bytes that an element-wise result takes to store and to read against the work of making it again.
#include "cuda/kernel_join.h"
#include "ir/op.h"

namespace intaglio::cuda {
namespace {

/// An H100 runs about 10 in the time that it moves a byte, and the reader needs some for itself.
constexpr std::int64_t kInstructionsForByte = 5;

/// For one element, roughly.
std::int64_t instructions_in(const Region& region) {
  constexpr std::int64_t kForFunction = 20;
  std::int64_t count = 0;
  for (const Region::Instruction& each : region.code) {
    if (each.op != &op::Input && each.op != &op::Full) count += each.op->cheap ? 1 : kForFunction;
  }
  return count;
}

std::int64_t element_bytes(const Access& access) { return static_cast<std::int64_t>(size_of(access.dtype)); }

/// For one element, if the reader takes the chain's inputs in place of its result.
std::int64_t bytes_saved(const Step& chain, const Step& reader) {
  std::int64_t saved = element_bytes(chain.outputs[0]);
  for (const Access& input : chain.inputs) {
    if (!is_broadcast(input, chain.region.shape) && !reads_buffer(reader, input.buffer)) saved -= element_bytes(input);
  }
  return saved;
}

bool reads_each_element_once(const Step& reader, const Step& chain) {
  const int buffer = chain.outputs[0].buffer;
  return element_count(reader.region.shape) <= element_count(chain.region.shape) &&
         std::ranges::count(reader.inputs, buffer, &Access::buffer) == 1 &&
         !is_broadcast(*std::ranges::find(reader.inputs, buffer, &Access::buffer), reader.region.shape);
}

}  // namespace

void repeat_in_readers(const Step& chain, std::span<Step* const> readers, Storing storing) {
  const auto pays = [&](std::int64_t bytes, std::int64_t times) {
    return bytes > 0 && times * instructions_in(chain.region) <= kInstructionsForByte * bytes;
  };
  std::vector<std::optional<Step>> repeating;
  bool can_vanish = storing != Storing::Needed;
  std::int64_t saved_if_it_does = element_bytes(chain.outputs[0]);
  for (const Step* reader : readers) {
    repeating.push_back(reader->node ? std::nullopt : with_chain(chain, *reader));
    can_vanish = can_vanish && repeating.back() && reads_each_element_once(*reader, chain);
    saved_if_it_does += bytes_saved(chain, *reader);
  }
  const bool vanishes = can_vanish && (storing == Storing::Pointless || pays(saved_if_it_does, std::ssize(readers)));
  for (std::size_t i = 0; i < readers.size(); ++i) {
    if (repeating[i] && (vanishes || pays(bytes_saved(chain, *readers[i]), 1))) *readers[i] = std::move(*repeating[i]);
  }
}

}  // namespace intaglio::cuda
