#include "base/regex.h"

#include <algorithm>
#include <utility>

namespace intaglio {

/// Follows all paths through the automaton at once. Its memory serves one text after another.
class Regex::Matcher {
 public:
  explicit Matcher(const Regex& regex) : regex_(regex), visited_at_(regex.states_.size() + 1) {}

  bool matches(std::string_view text) {
    pending_ = {0};
    for (char32_t before = kNone; !pending_.empty();) {
      const char32_t after = text.empty() ? kNone : unicode::take_character(text);
      if (advance(before, after) && after == kNone) return true;
      before = after;
    }
    return false;
  }

 private:
  /// What lies before the start of a text and after its end. No set has it.
  static constexpr char32_t kNone = unicode::kInvalid + 1;

  static bool is_word(char32_t c) {
    return c == '_' || (c >= '0' && c <= '9') || (c >= 'A' && c <= 'Z') || (c >= 'a' && c <= 'z');
  }

  bool takes(const State& state, char32_t character) const {
    if (state.kind == Kind::FoldedCharacter) character = unicode::folded(character);
    const unicode::Ranges& set = regex_.sets_[state.argument];
    const auto range = std::ranges::lower_bound(set, character, {}, &unicode::Range::last);
    return range != set.end() && range->first <= character;
  }

  /// Moves the pending states over `after`. Returns whether a match ends before it.
  bool advance(char32_t before, char32_t after) {
    ++clock_;
    while (!pending_.empty()) {
      const std::ptrdiff_t at = pending_.back();
      pending_.pop_back();
      if (std::exchange(visited_at_[at], clock_) == clock_ || at == std::ssize(regex_.states_)) continue;
      const State& state = regex_.states_[at];
      bool leads_on = false;
      switch (state.kind) {
        case Kind::Character:
        case Kind::FoldedCharacter:
          if (takes(state, after)) next_.push_back(at + 1);
          break;
        case Kind::Fork: leads_on = true; [[fallthrough]];
        case Kind::Jump: pending_.push_back(at + state.argument); break;
        case Kind::TextStart: leads_on = before == kNone; break;
        case Kind::TextEnd: leads_on = after == kNone; break;
        case Kind::LineStart: leads_on = before == kNone || before == '\n'; break;
        case Kind::LineEnd: leads_on = after == kNone || after == '\n'; break;
        case Kind::WordEdge: leads_on = is_word(before) != is_word(after); break;
        case Kind::NoWordEdge: leads_on = is_word(before) == is_word(after); break;
      }
      if (leads_on) pending_.push_back(at + 1);
    }
    std::swap(pending_, next_);
    return visited_at_.back() == clock_;
  }

  const Regex& regex_;
  std::vector<std::ptrdiff_t> pending_, next_;
  std::vector<std::uint64_t> visited_at_;
  std::uint64_t clock_ = 0;
};

std::vector<bool> Regex::full_matches(const std::vector<std::string>& texts) const {
  Matcher matcher(*this);
  std::vector<bool> results;
  for (const std::string& text : texts) results.push_back(matcher.matches(text));
  return results;
}

}  // namespace intaglio
