#include "plan/occupancy.h"

#include <bit>

namespace intaglio {

void Occupancy::add(Spans& spans, Span span) {
  const auto first = std::ranges::lower_bound(spans, span.begin, {}, &Span::end);
  const auto last = std::ranges::upper_bound(spans, span.end, {}, &Span::begin);
  if (first == last) {
    spans.insert(first, span);
    return;
  }
  *first = {std::min(span.begin, first->begin), std::max(span.end, std::prev(last)->end)};
  spans.erase(first + 1, last);
}

template <class Visit>
void Occupancy::descend(Lifetime life, const Visit& visit, std::size_t index, int begin, int end) {
  const bool is_within = life.first <= begin && end - 1 <= life.last;
  visit(tree_[index], is_within);
  if (is_within) return;
  const int middle = (begin + end) / 2;
  if (life.first < middle) descend(life, visit, 2 * index, begin, middle);
  if (life.last >= middle) descend(life, visit, (2 * index) + 1, middle, end);
}

void Occupancy::archive() {
  tree_.resize(2 * std::bit_ceil(steps_));
  for (const Recent& block : recent_) {
    const auto enter = [&](Period& period, bool is_within) {
      add(period.sometime, block.span);
      if (is_within) add(period.throughout, block.span);
    };
    descend(block.life, enter, 1, 0, static_cast<int>(steps_));
  }
  recent_.clear();
}

std::size_t Occupancy::take(std::size_t bytes, Lifetime life) {
  // Once the tree has to be searched anyway, a long list only adds to the time.
  const std::size_t most_recent = tree_.empty() ? 1024 : 64;
  if (bytes == 0) return 0;
  if (recent_.size() == most_recent) archive();
  std::vector<std::span<const Span>> obstacles;
  const auto gather = [&](const Period& period, bool is_within) {
    if (const Spans& spans = is_within ? period.sometime : period.throughout; !spans.empty()) {
      obstacles.emplace_back(spans);
    }
  };
  if (!tree_.empty()) descend(life, gather, 1, 0, static_cast<int>(steps_));

  std::size_t offset = 0;
  auto block = recent_.begin();
  for (bool has_moved = true; std::exchange(has_moved, false);) {
    for (; block != recent_.end() && block->span.begin < offset + bytes; ++block) {
      if (block->life.first <= life.last && block->life.last >= life.first) offset = std::max(offset, block->span.end);
    }
    for (std::span<const Span>& spans : obstacles) {
      for (; !spans.empty() && spans.front().begin < offset + bytes; spans = spans.subspan(1)) {
        has_moved |= spans.front().end > offset;
        offset = std::max(offset, spans.front().end);
      }
    }
  }
  const auto begin_of = [](const Recent& each) { return each.span.begin; };
  recent_.insert(std::ranges::upper_bound(recent_, offset, {}, begin_of), {{offset, offset + bytes}, life});
  return offset;
}

}  // namespace intaglio
