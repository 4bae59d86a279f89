#include "collectives/transfer.h"

#include <cstring>

#include "base/layout.h"
#include "base/text.h"
#include "collectives/chain.h"
#include "collectives/group.h"

namespace intaglio::collectives {
namespace {

using Addresses = std::span<std::byte* const>;

/// A parcel within an operand or a result, whose address only a call knows.
struct Stretch {
  std::size_t tensor = 0, offset = 0;
  Parcel parcel;
};

std::vector<Parcel> parcels_at(const std::vector<Stretch>& stretches, Addresses addresses) {
  std::vector<Parcel> parcels;
  parcels.reserve(stretches.size());
  for (const auto& [tensor, offset, parcel] : stretches) parcels.emplace_back(parcel).data = addresses[tensor] + offset;
  return parcels;
}

void copy_bytes(std::byte* to, const std::byte* from, std::size_t bytes, const Gpu* gpu) {
  if (to == from || bytes == 0) return;
  gpu ? gpu->copy(to, from, bytes) : void(std::memcpy(to, from, bytes));
}

/// The shares of the results from `first` on.
std::vector<Stretch> shares_of(const Node& node, std::size_t first, const Ints& bounds) {
  const int count = Group::world().count();
  if (bounds.size() != (node.types.size() - first) * (count + 1)) {
    fail("{} are no shares of {} processes", bounds, count);
  }
  std::vector<Stretch> shares;
  auto bound = bounds.begin();
  for (std::size_t result = first; result < node.types.size(); ++result, ++bound) {
    const DType dtype = node.types[result].dtype;
    for (int process = 0; process < count; ++process, ++bound) {
      const Parcel parcel{nullptr, (bound[1] - bound[0]) * size_of(dtype), process, dtype == DType::Float64};
      if (parcel.bytes > 0) shares.push_back({result, bound[0] * size_of(dtype), parcel});
    }
  }
  return shares;
}

/// What the processes must agree on.
std::string summary_of(const std::vector<Stretch>& shares, std::string_view purpose) {
  std::size_t bytes = 0;
  std::string sizes;
  for (const Stretch& share : shares) {
    bytes += share.parcel.bytes;
    sizes += text("{}:{} ", share.parcel.process, share.parcel.bytes);
  }
  return text("{} bytes to {} (in the layout {:08x})", bytes, purpose,
              static_cast<std::uint32_t>(std::hash<std::string>()(sizes)));
}

/// Copies each operand that is not in place already to the result of the same number.
Transfer passing_on(const Types& types) {
  return [types](Addresses inputs, Addresses outputs, const Gpu* gpu) {
    for (std::size_t i = 0; i < types.size(); ++i) copy_bytes(outputs[i], inputs[i], types[i].bytes(), gpu);
  };
}

Transfer reducing(const Node& node, const std::vector<Stretch>& shares, bool everywhere) {
  return [what = summary_of(shares, "sum"), shares, everywhere, pass_on = passing_on(node.types),
          is_posted = node.is(op::StartReduce)](Addresses inputs, Addresses outputs, const Gpu* gpu) {
    pass_on(inputs, outputs, gpu);
    Group::Move move = [parcels = parcels_at(shares, outputs), everywhere](Link& link) {
      link.reduce(parcels);
      if (everywhere) link.broadcast(parcels);
    };
    if (is_posted && !gpu) return Group::world().post(what, std::move(move));
    Group::world().run(what, move, gpu);
  };
}

/// For few numbers, few messages matter more than an even load.
Bounds bounds_for_sum(std::int64_t size) {
  constexpr std::int64_t kLeastShare = 1024;
  const int count = Group::world().count();
  Bounds bounds = range(count + 1);
  for (std::int64_t& bound : bounds) bound = std::min(size, bound * std::max((size / count) + 1, kLeastShare));
  return bounds;
}

Transfer gathering(const Node& node) {
  const std::vector<Stretch> shares = shares_of(node, 1, node.attributes.ints("bounds"));
  return [what = summary_of(shares, "gather"), shares, pass_on = passing_on({node.type()})](
             Addresses inputs, Addresses outputs, const Gpu* gpu) {
    Group& group = Group::world();
    pass_on(inputs, outputs, gpu);
    const auto move = [&](Link& link) {
      for (const auto& [tensor, offset, parcel] : shares) {
        if (parcel.process == group.index()) copy_bytes(outputs[tensor] + offset, inputs[tensor], parcel.bytes, gpu);
      }
      link.broadcast(parcels_at(shares, outputs));
    };
    group.run(what, std::cref(move), gpu);
  };
}

Transfer exchanging(const Node& node) {
  const auto messages = [&](const Values& values, std::string_view peers) {
    std::vector<Stretch> stretches;
    for (std::size_t i = 1; i < values.size(); ++i) {
      const auto process = static_cast<int>(node.attributes.ints(peers).at(i - 1));
      stretches.push_back({i, 0, {nullptr, values[i].type().bytes(), process}});
    }
    return stretches;
  };
  return [sent = messages(node.inputs, "to"), received = messages(node.results(), "from"),
          what = node.attributes.string("what"),
          pass_on = passing_on({node.type()})](Addresses inputs, Addresses outputs, const Gpu* gpu) {
    pass_on(inputs, outputs, gpu);
    const auto move = [&](Link& link) { link.exchange(parcels_at(sent, inputs), parcels_at(received, outputs)); };
    Group::world().run(what, std::cref(move), gpu);
  };
}

}  // namespace

Transfer transfer_for(const Node& node) {
  if (node.is(op::AllReduce)) return reducing(node, shares_of(node, 0, bounds_for_sum(node[0].size())), true);
  if (node.is(op::StartReduce)) {
    return reducing(node, shares_of(node, 1, node.attributes.ints("bounds")),
                    node.attributes.integer("everywhere") != 0);
  }
  if (node.is(op::AllGather)) return gathering(node);
  if (node.is(op::Exchange)) return exchanging(node);
  return [commits = node.is(op::Commit), pass_on = passing_on(node.types)](Addresses inputs, Addresses outputs,
                                                                           const Gpu* gpu) {
    commits ? Group::world().agree("a step to commit") : Group::world().wait();
    pass_on(inputs, outputs, gpu);
  };
}

}  // namespace intaglio::collectives
