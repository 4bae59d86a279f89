// Gives each buffer of the arena its offset: largest first, each at the lowest place that is free while it lives.
#include <numeric>
#include <span>

#include "base/memory.h"
#include "plan/passes.h"

namespace intaglio {
namespace {

/// A buffer, and those that take over its storage in turn.
struct Block {
  std::size_t bytes = 0;
  Lifetime life;
  std::size_t offset = 0;
};

/// Packing is quadratic, so it takes this many blocks at a time, and stacks the layers.
constexpr std::size_t kBlocksInLayer = 2048;

/// Large buffers are staggered, so that those which a kernel walks together do not meet in the same cache sets.
std::size_t footprint(std::size_t bytes) {
  constexpr std::size_t kLarge = 64 << 10;
  return bytes + (bytes >= kLarge ? 5 * kAlignment : 0);
}

/// Returns the end of the layer.
std::size_t pack_layer(std::span<Block* const> blocks, std::size_t base) {
  std::vector<const Block*> by_offset;
  std::size_t end = base;
  for (Block* block : blocks) {
    block->offset = base;
    for (const Block* other : by_offset) {
      if (other->offset >= block->offset + footprint(block->bytes)) break;
      if (other->life.first > block->life.last || other->life.last < block->life.first) continue;
      block->offset = std::max(block->offset, other->offset + footprint(other->bytes));
    }
    by_offset.insert(std::ranges::upper_bound(by_offset, block->offset, {}, &Block::offset), block);
    end = std::max(end, block->offset + block->bytes);
  }
  return end;
}

std::size_t most_live_bytes(const std::vector<Block>& blocks, std::size_t steps) {
  Ints change(steps + 1);
  for (const Block& block : blocks) {
    change[block.life.first] += static_cast<std::int64_t>(block.bytes);
    change[block.life.last + 1] -= static_cast<std::int64_t>(block.bytes);
  }
  std::partial_sum(change.begin(), change.end(), change.begin());
  return std::ranges::max(change);
}

}  // namespace

void pack_arena(Plan& plan) {
  const std::vector<Lifetime> lives = lifetimes(plan);
  std::vector<Block> blocks;
  std::vector<std::size_t> block_of(plan.buffers.size());
  for (const Step& step : plan.steps) {
    for (const Access& output : step.outputs) {
      const Buffer& buffer = plan.buffers[output.buffer];
      if (buffer.place != Place::Arena) continue;
      block_of[output.buffer] = buffer.overwrites == kNone ? blocks.size() : block_of[buffer.overwrites];
      if (buffer.overwrites == kNone) blocks.push_back({round_up(buffer.bytes, kAlignment), lives[output.buffer]});
      blocks[block_of[output.buffer]].life.last = lives[output.buffer].last;
    }
  }
  plan.arena_lower_bound = most_live_bytes(blocks, plan.steps.size());

  std::vector<Block*> largest_first(blocks.size());
  std::ranges::transform(blocks, largest_first.begin(), [](Block& block) { return &block; });
  std::ranges::stable_sort(largest_first, std::greater(), &Block::bytes);
  for (std::size_t start = 0; start < blocks.size(); start += kBlocksInLayer) {
    plan.arena_bytes = pack_layer(
        std::span(largest_first).subspan(start, std::min(kBlocksInLayer, blocks.size() - start)), plan.arena_bytes);
  }
  for (std::size_t index = 0; index < plan.buffers.size(); ++index) {
    if (plan.buffers[index].place == Place::Arena) plan.buffers[index].offset = blocks[block_of[index]].offset;
  }
}

}  // namespace intaglio
