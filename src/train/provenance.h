// Exporters rename weights to the likes of `val_106`. This reads what they left of where each one came from.
#pragma once

#include <map>
#include <set>

#include "train/wiring.h"

namespace intaglio {

/// The key with which a head's weights are marked as not pretrained, in their metadata. Its value is a further name.
inline constexpr std::string_view kNewWeight = "ai.intaglio.new";

/// The paths of the modules that PyTorch's exporter recorded for a node, the innermost last.
Names recorded_modules(const proto::Node& node);

/// The same from the name of a node, which the TorchScript exporter makes of its modules.
Names modules_in_name(std::string_view name);

/// PyTorch's placeholders for the parameters that a node read before it was exported.
Names recorded_operands(const proto::Node& node);
/// Its placeholders for the parameters of which the file has no trace, since an equal one took their place.
std::set<std::string> merged_parameters(const proto::Graph& graph);

class Provenance {
 public:
  Provenance() = default;
  Provenance(const proto::Graph& graph, const Wiring& wiring);

  /// Whether a glob matches the weight's own name. `/` and `.` are alike.
  static bool matches_name(std::string_view glob, std::string_view weight);
  /// The same, or what it was folded from, or the name or a module of a node that uses it.
  bool matches(std::string_view glob, const std::string& weight) const;
  /// The module that owns a weight, as far as that can be told, or else its own name.
  std::string module_of(const std::string& weight) const;
  /// Unset where the exporter did not say.
  std::optional<bool> is_parameter(const std::string& weight) const;
  bool is_new(const std::string& weight) const { return record_of(weight).is_new; }

  /// An adapter is new, and goes by the names of the weight that it adapts, but for that weight's own.
  void add_adapter(const std::string& adapter, const std::string& weight);
  /// `copy` was untied from `original`.
  void add_copy(const std::string& copy, const std::string& original);
  /// `weight` now also serves as `other`.
  void merge(const std::string& weight, const std::string& other);

 private:
  struct Record {
    /// With dots for slashes, and none in front.
    std::set<std::string> aliases;
    std::string module;
    std::optional<bool> is_parameter;
    bool is_new = false;
  };

  const Record& record_of(const std::string& weight) const;
  void read_metadata(const proto::Graph& graph);
  void read_uses(const Wire& weight);

  std::map<std::string, Record> records_;
};

}  // namespace intaglio
