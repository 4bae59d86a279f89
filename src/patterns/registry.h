#pragma once

#include <map>
#include <string_view>

#include "intaglio/extend/patterns.h"

namespace intaglio {

// The switches that have no rewrite of their own.
inline constexpr const char* kRemoveDeadCode = "RemoveDeadCode";
inline constexpr const char* kMergeDuplicates = "MergeDuplicates";
inline constexpr const char* kFuseElementwise = "FuseElementwise";
inline constexpr const char* kWinograd = "Winograd";
inline constexpr const char* kInPlace = "InPlace";

void add_simplifications(PatternRegistry& patterns);
void add_layout_patterns(PatternRegistry& patterns);
void add_recognitions(PatternRegistry& patterns);
void add_attention_patterns(PatternRegistry& patterns);
void add_fusions(PatternRegistry& patterns);
void add_loop_patterns(PatternRegistry& patterns);
void add_lowerings(PatternRegistry& patterns);

const PatternRegistry& builtin_patterns();

/// How often each pattern fired.
using Hits = std::map<std::string, std::int64_t, std::less<>>;

/// The patterns that a session has switched on.
class PatternSet {
 public:
  explicit PatternSet(const Patterns& choice, const PatternRegistry& registry = builtin_patterns());

  bool has(std::string_view name) const;
  std::vector<const Pattern*> of(Phase phase) const;

 private:
  std::vector<const Pattern*> enabled_;
};

}  // namespace intaglio
