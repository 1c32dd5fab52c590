#include "librbd-horus/handles/logical_diff.h"

#include <algorithm>

namespace horus::plugin {

StoredExtent LogicalDiff::stored_window() const {
  const StoredExtent blocks = layout_.extent(window_);
  const uint64_t start = round_down(to_bytes(blocks.offset), period_bytes_);
  return {StoredOffset{start}, to_bytes(blocks.offset) + blocks.length - start};
}

int LogicalDiff::add(StoredExtent extent, bool exists) {
  const uint64_t start = to_bytes(extent.offset);
  if (start / period_bytes_ > period_) {
    period_ = start / period_bytes_;
    // What is held lies in earlier periods, so nothing that follows can come before it.
    if (const int code = finish(); code < 0) return code;
  }

  const Range touched = layout_.blocks_touching(extent);
  if (touched.empty()) return 0;
  if (exists) {
    hold(touched, true);
    return 0;
  }
  Range zeroed = touched;
  const uint64_t first_start = to_bytes(layout_.position(touched.start / kBlockBytes));
  const uint64_t last_start = to_bytes(layout_.position(touched.end / kBlockBytes - 1));
  if (first_start < start) zeroed.start += kBlockBytes;
  if (last_start + layout_.stored_block_bytes() > start + extent.length) zeroed.end -= kBlockBytes;
  hold({touched.start, zeroed.start}, true);
  hold(zeroed, false);
  hold({zeroed.end, touched.end}, true);
  return 0;
}

void LogicalDiff::hold(Range range, bool exists) {
  if (range.overlaps(window_)) held_.push_back({range, exists});
}

int LogicalDiff::finish() {
  std::ranges::sort(held_, {}, &Change::range);
  // Only blocks that exist can be named twice: a zeroed one belongs to a single extent.
  for (const Change& change : std::exchange(held_, {})) {
    const Range fresh = change.range.clip(window_);
    if (fresh.empty()) continue;
    window_.start = fresh.end;
    if (const int code = visit_(fresh, change.exists); code < 0) return code;
  }
  return 0;
}

}  // namespace horus::plugin
