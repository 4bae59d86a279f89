// Regular expressions in RE2's syntax, as a Thompson automaton: matching never backtracks and never recurses.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "base/unicode.h"

namespace intaglio {

class Regex {
 public:
  static constexpr int kMostRepeats = 1000;
  static constexpr int kMostNesting = 200;
  /// States of the automaton, and also ranges of characters.
  static constexpr std::size_t kMostStates = 200'000;

  /// Refuses a pattern that is malformed or past the limits, `\C`, and scripts such as `\p{Greek}`.
  explicit Regex(std::string_view pattern);

  /// For each text, whether the whole of it matches. That takes at most one visit to each state for each character.
  std::vector<bool> full_matches(const std::vector<std::string>& texts) const;

 private:
  class Parser;
  class Matcher;

  enum class Kind : std::uint8_t {
    // These take a character, which must be in the set that the argument numbers: as it is, or once it is folded.
    Character,
    FoldedCharacter,
    // These lead as many states on as the argument says. A fork also leads to the next state.
    Jump,
    Fork,
    // These lead to the next state if they hold.
    TextStart,
    TextEnd,
    LineStart,
    LineEnd,
    WordEdge,
    NoWordEdge,
  };
  struct State {
    Kind kind;
    std::ptrdiff_t argument = 0;
  };

  /// Going past the last one is a match.
  std::vector<State> states_;
  /// Each is sorted, and its ranges do not overlap.
  std::vector<unicode::Ranges> sets_;
};

}  // namespace intaglio
