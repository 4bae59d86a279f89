// Shares out a region among kernels, blocks and threads. A reduction that several blocks share leaves partial results,
// which a second kernel folds in a fixed order, so no result depends on timing.
#include "cuda/kernel_region.h"

#include <bit>

#include "base/memory.h"
#include "cuda/kernel_nest.h"
#include "cuda/kernel_values.h"
#include "ir/op.h"

namespace intaglio::cuda {
namespace {

constexpr std::int64_t kBlocksEach = 4;
constexpr std::int64_t kMostValuesHeld = kLongestHeldRow / kThreads;
/// A block that has fewer trips through its loop than this is not worth a second kernel.
constexpr std::int64_t kLeastTrips = 4;

std::int64_t power_of_two_from(std::int64_t least) {
  return static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(least)));
}

std::int64_t splits_for(const Job& job, const Nest& nest, const Shares& shares, std::int64_t threads_along) {
  const std::int64_t trips = nest.inner.count() / (threads_along * shares.at_a_time);
  if (trips < 2 * kLeastTrips) return 1;
  return std::clamp<std::int64_t>(kBlocksEach * job.setting.multiprocessors / shares.blocks, 1, trips / 2);
}

Shares shares_of_rows(const Job& job, const Nest& nest, bool is_small) {
  const std::int64_t length = nest.inner.count();
  const std::int64_t rows = nest.outer.count();
  Shares shares{.at_a_time = nest.loads_ahead()};
  shares.holds_rows = (nest.has_columns || nest.passes > 1) && length * nest.width <= kLongestHeldRow;
  if (shares.holds_rows) {
    shares.lanes =
        power_of_two_from(std::max(ceil_div(length * nest.width, kMostValuesHeld), std::min<std::int64_t>(length, 8)));
    shares.at_a_time = round_up(ceil_div(length, shares.lanes), length > 4 * shares.lanes ? 4 : 1);
  } else if (nest.passes > 1) {
    // With few rows in flight, later passes find theirs in the cache.
    shares.lanes = length >= 4 * kThreads * shares.at_a_time ? 4 * kThreads : kThreads;
  } else if (is_small) {
    shares.lanes = rows == 1 || length > 4 * kThreads ? kThreads : 32;
  } else {
    shares.lanes = std::min(kThreads, power_of_two_from(ceil_div(length, shares.at_a_time)));
  }
  shares.blocks = ceil_div(rows, std::max<std::int64_t>(kThreads / shares.lanes, 1));
  if (nest.has_columns) {
    const std::int64_t few = std::min<std::int64_t>(shares.blocks, job.setting.multiprocessors);
    shares.blocks = std::clamp(shares.blocks / kLeastTrips, few, kBlocksEach * job.setting.multiprocessors);
  } else if (nest.passes == 1) {
    shares.splits = splits_for(job, nest, shares, shares.lanes);
  }
  return shares;
}

Shares shares_of_columns(const Job& job, const Nest& nest, bool is_small) {
  const std::int64_t columns = nest.outer.count();
  Shares shares{.at_a_time = nest.loads_ahead()};
  // Short columns leave more threads for the width. Few and long ones take only a sector of each line.
  const std::int64_t height =
      power_of_two_from(ceil_div(nest.inner.count(), shares.at_a_time * (is_small ? 1 : kLeastTrips)));
  const std::int64_t least = is_small ? 8 : columns <= kThreads / 2 ? columns : 32;
  shares.lanes = std::min(columns, std::max(least, kThreads / height));
  shares.blocks = ceil_div(columns, shares.lanes);
  shares.splits = splits_for(job, nest, shares, kThreads / shares.lanes);
  return shares;
}

Shares shares_of(const Job& job, Nest& nest) {
  const bool is_small = job.is_small(element_count(nest.step.region.shape));
  if (!is_small || nest.has_columns || nest.passes > 1) nest.take_vectors(job);
  return nest.goes_down ? shares_of_columns(job, nest, is_small) : shares_of_rows(job, nest, is_small);
}

/// A region whose reductions along `axes` stop early, and the one that finishes them.
struct Halves {
  /// The first half reduces along `early`, into `parts` arrays of partial results.
  Halves(Job& job, const Step& whole, Axes axes, Axes early, std::int64_t parts) {
    const Shape shape = reduced_along(whole.region.shape, early);
    const Shape stacked = concatenated({parts}, shape);
    const auto is_late = [&](const Access& output) {
      return axes_lacking(output.layout.shape, whole.region.shape) == axes;
    };
    const auto in_stack = [](Access access) {
      access.layout = {concatenated({1}, access.layout.shape), concatenated({0}, access.layout.strides),
                       access.layout.offset};
      return access;
    };
    Step late = whole;
    std::ranges::transform(late.inputs, late.inputs.begin(), in_stack);

    RegionBuilder before(whole.region.shape);
    RegionBuilder after(stacked);
    std::vector<int> in_first(whole.region.code.size(), kNone);
    std::vector<int> in_second = in_first;
    for (std::size_t value = 0; value < whole.region.code.size(); ++value) {
      const Region::Instruction& total = whole.region.code[value];
      if (!is_reduction(total) || axes_of(total) != axes) continue;
      Access partial = job.scratch(lane_of(total.dtype), stacked);
      const int folded = after.reduce(*total.op, after.read(partial), ((axes & ~early) << 1U) | (parts > 1 ? 1U : 0U));
      in_second[value] = after.cast(folded, total.dtype);
      partial.layout = {shape, Layout::dense(shape).strides, partial.layout.offset};
      const int term = before.cast(before.copy(whole, total.operands[0], in_first), partial.dtype);
      before.write(before.reduce(*total.op, term, early), partial);
    }
    for (std::size_t i = 0; i < whole.outputs.size(); ++i) {
      if (is_late(whole.outputs[i])) {
        after.write(after.copy(late, whole.region.results[i], in_second), in_stack(whole.outputs[i]));
      } else {
        before.write(before.copy(whole, whole.region.results[i], in_first), whole.outputs[i]);
      }
    }
    first = std::move(before).finish();
    second = std::move(after).finish();
  }

  Step first, second;
};

/// A short run of the reduced axes that lies innermost, such as the channels of a group. Threads would waste most of
/// each line on it, so it is kept at first.
Axes short_run(const Job& job, const Nest& nest) {
  constexpr std::int64_t kShortest = 64;
  const Shape& shape = nest.step.region.shape;
  const bool has_totals = std::ranges::any_of(nest.step.region.code, is_reduction);
  const bool is_broken = has_totals && nest.inner.loops.size() > 1 && nest.inner.loops.back().size < kShortest;
  if (!is_broken || nest.goes_down || nest.passes > 1 || job.is_small(element_count(shape))) return 0;
  const Axes run = nest.axes & ~(std::bit_ceil((all_axes(shape) & ~nest.axes) + 1) - 1);
  const bool is_worth_it = element_count(reduced_along(shape, ~(nest.axes & ~run))) >= kShortest;
  return is_worth_it && element_count(reduced_along(shape, ~run)) < kShortest ? run : 0;
}

/// With one kernel, in which `splits` blocks share the inner loop, or so many `blocks` have totals down the columns.
void generate_nest(Job& job, const Step& step, Axes axes, std::int64_t splits = 1, std::int64_t blocks = 0) {
  if (step.outputs.empty()) return;
  Nest nest(step, axes);
  if (axes == 0) {
    generate_map(job, std::move(nest));
    return;
  }
  Shares shares = shares_of(job, nest);
  shares.splits = splits;
  if (nest.has_columns) shares.blocks = blocks;
  (nest.goes_down ? generate_columns : generate_rows)(job, nest, shares);
}

void generate_reduction(Job& job, const Step& step, Axes axes) {
  const std::vector<Axes> sets = reduced_axes(step);
  Nest nest(step, axes);
  const Axes early = sets.size() > 1 ? axes : axes & ~short_run(job, nest);
  if (Job trial{job.setting}; early != axes) nest = Nest(Halves(trial, step, axes, early, 1).first, early);
  const Shares shares = shares_of(job, nest);
  if (sets.size() == 1 && early == axes && shares.splits == 1) {
    generate_nest(job, step, axes);
    return;
  }
  const Axes down = all_axes(step.region.shape) & ~axes;
  const Halves halves =
      sets.size() > 1 ? Halves(job, step, down, down, shares.blocks) : Halves(job, step, axes, early, shares.splits);
  generate_nest(job, halves.first, early, sets.size() > 1 ? 1 : shares.splits, shares.blocks);
  const std::vector<Axes> left = reduced_axes(halves.second);
  generate_nest(job, halves.second, left.empty() ? 0 : left[0]);
}

/// Of a region that has no elements, only the reductions have results.
void generate_identities(Job& job, const Step& step) {
  for (std::size_t i = 0; i < step.outputs.size(); ++i) {
    const Access& output = step.outputs[i];
    if (element_count(output.layout.shape) == 0) continue;
    RegionBuilder fill(output.layout.shape);
    const Op& op = *step.region.code[step.region.results[i]].op;
    // The extremes of a 64-bit integer round to numbers that saturate to them again.
    const double identity = real_at(identity_of(op, is_float(output.dtype) ? DType::Float64 : output.dtype), 0);
    fill.write(fill.number(output.dtype, identity), output);
    generate_nest(job, std::move(fill).finish(), 0);
  }
}

}  // namespace

void generate_region(Job& job, const Step& region) {
  const Shape& shape = region.region.shape;
  const std::vector<Axes> sets = reduced_axes(region);
  if (element_count(shape) == 0) {
    generate_identities(job, region);
  } else if (sets.empty()) {
    generate_nest(job, region, 0);
  } else if (const std::optional<Axes> rows = rows_with_columns(sets, shape)) {
    generate_reduction(job, region, *rows);
  } else if (const auto nested = nested_axes(sets, shape)) {
    // One pass serves both, such as a loss and the gradients of a row of weights.
    const Halves halves(job, region, nested->second, nested->first, 1);
    generate_region(job, halves.first);
    generate_region(job, halves.second);
  } else {
    // The element-wise outputs go with the last set, since they may overwrite inputs.
    for (const Axes axes : sets) {
      const auto is_due = [&](const Access& output) {
        const Axes lacking = axes_lacking(output.layout.shape, shape);
        return lacking == axes || (lacking == 0 && axes == sets.back());
      };
      generate_reduction(job, pruned(region, is_due), axes);
    }
  }
}

void generate_copy(Job& job, Access from, Access to) {
  if (from.dtype == to.dtype) from.dtype = to.dtype = bits_like(to.dtype);
  RegionBuilder copy(to.layout.shape);
  copy.write(copy.read(from), to);
  generate_region(job, std::move(copy).finish());
}

}  // namespace intaglio::cuda
