#include "librbd-horus/writers/sweep_plan.h"

namespace horus {
namespace {

// Asking what is allocated costs a pass over the whole image's object map if there is one, and a
// request for each object if not. So small spans are simply read, and near ones share a question.
constexpr uint64_t kLongestUnaskedBytes = 256 * kMiB;
constexpr uint64_t kWidestSharedGapBytes = 256 * kMiB;

// Adds a range that starts no earlier than any in `set`.
void append(RangeSet& set, Range range, uint64_t bridged_gap) {
  if (!set.empty() && range.start <= set.hull().end + bridged_gap) {
    range.start = std::min(range.start, set.hull().end);
  }
  set.add(range);
}

RangeSet bridged(const RangeSet& set, uint64_t gap) {
  RangeSet result;
  for (const Range range : set.ranges()) append(result, range, gap);
  return result;
}

}  // namespace

Result<RangeSet> plan_sweep(SweepTarget& target, const Coverage& coverage, uint64_t image_bytes,
                            size_t most_ranges) {
  RangeSet spans = RangeSet::around(coverage);
  spans.remove({round_up(image_bytes, kBlockBytes), kWholeImage.end});
  spans = bridged(spans, kWidestSharedGapBytes);

  RangeSet plan;
  uint64_t gap = 0;
  const auto note = [&](Range range) -> Status {
    append(plan, range, gap);
    while (plan.ranges().size() > most_ranges) {
      gap = std::max(2 * gap, kBlockBytes);
      plan = bridged(plan, gap);
    }
    return {};
  };
  for (const Range span : spans.ranges()) {
    HORUS_TRY(span.size() <= kLongestUnaskedBytes ? note(span) : target.allocated(span, note));
  }
  return plan;
}

Status for_each_piece(const RangeSet& plan, const Coverage& coverage, uint64_t most_bytes,
                      const std::function<Status(Range)>& visit) {
  for (Range rest : plan.ranges()) {
    while (auto piece = coverage.first_in(rest)) {
      piece->end = std::min(piece->end, piece->start + most_bytes);
      HORUS_TRY(visit(*piece));
      rest.start = piece->end;
    }
  }
  return {};
}

}  // namespace horus
