#include "session/hints.h"

#include <set>

#include "base/text.h"
#include "model/values.h"

namespace intaglio {

RecomputeHints recompute_hints(const Model& model, const Blueprint& blueprint,
                               const std::map<std::string, bool>& globs) {
  if (globs.empty()) return {};
  std::vector<std::pair<std::string, int>> makers;
  for (const proto::Node& node : model.content().graph.nodes) {
    for (const std::string& output : node.outputs) {
      const int tensor = blueprint.find(output);
      if (tensor != Blueprint::kAbsent && !node.name.empty()) {
        makers.emplace_back(node.name, blueprint.tensors()[tensor].maker);
      }
    }
  }
  for (const Blueprint::NamedTensor& tensor : blueprint.tensors()) makers.emplace_back(tensor.name, tensor.maker);
  std::erase_if(makers, [](const auto& maker) { return maker.second == Blueprint::kAbsent; });

  // The longest glob is the most specific, so it comes last. Of two as long, the one that forbids does.
  std::set<std::tuple<std::size_t, bool, std::string>> in_order;
  for (const auto& [glob, is_forced] : globs) in_order.emplace(glob.size(), !is_forced, glob);
  RecomputeHints hints;
  for (const auto& [length, is_forbidden, glob] : in_order) {
    Names unmatched;
    for (const auto& [name, maker] : makers) {
      if (name == glob || matches_glob(glob, name)) {
        hints[blueprint.operations()[maker].origin.get()] = !is_forbidden;
      } else {
        unmatched.push_back(name);
      }
    }
    if (unmatched.size() == makers.size()) {
      fail<OptionError>("recompute: {} matches no node or output of one. {}", quote(glob), suggestion(glob, unmatched));
    }
  }
  return hints;
}

}  // namespace intaglio
