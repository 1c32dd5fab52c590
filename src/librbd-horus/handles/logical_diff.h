#pragma once

#include <functional>
#include <vector>

#include "librbd-horus/io/layout.h"

namespace horus::plugin {

// Turns librbd's differences of stored bytes into logical ones: ordered, disjoint, and clipped to
// `window`, as QEMU insists. A block counts as zeroed only if all of its stored bytes were.
class LogicalDiff {
 public:
  // A negative result stops the walk, and is passed on.
  using Visit = std::function<int(Range range, bool exists)>;

  LogicalDiff(const Layout& layout, uint64_t period_bytes, Range window, Visit visit)
      : layout_(layout), period_bytes_(period_bytes), window_(window), visit_(std::move(visit)) {}

  // What to ask librbd about. It starts at a stripe period, since some releases misplace extents
  // otherwise.
  [[nodiscard]] StoredExtent stored_window() const;

  // Extents must be disjoint, and their stripe periods in order. Within one, any order will do.
  int add(StoredExtent extent, bool exists);
  // Visits what is still held.
  int finish();

 private:
  struct Change {
    Range range;
    bool exists = false;
  };

  void hold(Range range, bool exists);

  Layout layout_;
  uint64_t period_bytes_;
  Range window_;  // its start moves past what has been visited
  Visit visit_;
  uint64_t period_ = 0;
  std::vector<Change> held_;
};

}  // namespace horus::plugin
