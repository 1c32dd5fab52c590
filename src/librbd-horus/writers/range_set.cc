#include "librbd-horus/writers/range_set.h"

namespace horus {

RangeSet RangeSet::around(const Coverage& coverage) {
  RangeSet set;
  set.ranges_ = coverage.ranges();
  for (const Stride& stride : coverage.strides()) set.add(stride.within);
  return set;
}

std::vector<Range>::const_iterator RangeSet::first_ending_after(uint64_t offset) const {
  return std::partition_point(ranges_.begin(), ranges_.end(),
                              [&](Range range) { return range.end <= offset; });
}

void RangeSet::add(Range range) {
  if (range.empty()) return;
  const auto first = range.start == 0 ? ranges_.cbegin() : first_ending_after(range.start - 1);
  auto last = first;
  while (last != ranges_.end() && last->start <= range.end) ++last;
  if (first != last) {
    range.start = std::min(range.start, first->start);
    range.end = std::max(range.end, std::prev(last)->end);
  }
  ranges_.insert(ranges_.erase(first, last), range);
}

void RangeSet::add(const RangeSet& other) {
  for (const Range range : other.ranges_) add(range);
}

void RangeSet::remove(Range range) {
  if (!overlaps(range)) return;
  const auto first = first_ending_after(range.start);
  auto last = first;
  while (last != ranges_.end() && last->start < range.end) ++last;
  const Range before{first->start, range.start};
  const Range after{range.end, std::prev(last)->end};
  auto at = ranges_.erase(first, last);
  if (!after.empty()) at = ranges_.insert(at, after);
  if (!before.empty()) ranges_.insert(at, before);
}

void RangeSet::remove(const RangeSet& other) {
  for (const Range range : other.ranges_) remove(range);
}

void RangeSet::keep_within(const RangeSet& other) {
  RangeSet outside(kWholeImage);
  outside.remove(other);
  remove(outside);
}

bool RangeSet::contains(Range range) const {
  const auto at = first_ending_after(range.start);
  return range.empty() || (at != ranges_.end() && at->contains(range));
}

bool RangeSet::contains(const RangeSet& other) const {
  return std::ranges::all_of(other.ranges_, [&](Range range) { return contains(range); });
}

bool RangeSet::overlaps(Range range) const {
  const auto at = first_ending_after(range.start);
  return at != ranges_.end() && at->overlaps(range);
}

bool RangeSet::overlaps(const RangeSet& other) const {
  return std::ranges::any_of(other.ranges_, [&](Range range) { return overlaps(range); });
}

Range RangeSet::hull() const {
  return empty() ? Range{} : Range{ranges_.front().start, ranges_.back().end};
}

Range RangeSet::gap_around(Range range) const {
  Range gap = kWholeImage;
  for (const Range taken : ranges_) {
    if (taken.start < range.start) gap.start = std::min(taken.end, range.start);
    if (taken.end > range.end) {
      gap.end = std::max(taken.start, range.end);
      break;
    }
  }
  return gap;
}

Coverage RangeSet::to_coverage() const {
  Coverage coverage;
  for (const Range range : ranges_) coverage.add(range);
  return coverage;
}

}  // namespace horus
