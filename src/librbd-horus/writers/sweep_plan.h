#pragma once

#include "librbd-horus/writers/sweep.h"

namespace horus {

// The parts of the image in which `coverage` may hold data, as at most `most_ranges` ranges. Past
// that number, the smallest gaps are bridged.
Result<RangeSet> plan_sweep(SweepTarget& target, const Coverage& coverage, uint64_t image_bytes,
                            size_t most_ranges = size_t{1} << 18);

// Visits the pieces of `coverage` within `plan`, in order, none longer than `most_bytes`.
Status for_each_piece(const RangeSet& plan, const Coverage& coverage, uint64_t most_bytes,
                      const std::function<Status(Range)>& visit);

}  // namespace horus
