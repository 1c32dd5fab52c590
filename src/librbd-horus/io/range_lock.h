#pragma once

#include <algorithm>
#include <vector>

#include "common/base/range.h"
#include "common/base/result.h"

namespace horus {

enum class LockMode : uint8_t {
  shared,
  exclusive,
  barrier,  // waits for earlier exclusive holders, and holds up nobody
};

// A first-come, first-served lock on ranges. It blocks no thread and has no mutex: it only counts
// who is in whose way. A holder waits only for earlier ones, so there is no deadlock or starvation.
//
// Each call is one pass over a flat array, which beats a tree at the depths that disks are run at.
template <typename Holder>
class RangeLock {
 public:
  // Returns whether `holder` has the lock at once.
  bool enqueue(Holder* holder, Range range, LockMode mode) {
    Entry entry{range, holder, 0, mode};
    for (const Entry& earlier : entries_) entry.blockers += blocks(earlier, entry) ? 1 : 0;
    entries_.push_back(entry);
    waiting_ += entry.blockers > 0 ? 1 : 0;
    return entry.blockers == 0;
  }

  // Calls `granted`, oldest first, with each holder that now has the lock.
  template <typename Granted>
  void release(Holder* holder, Granted granted) {
    const auto leaving = std::ranges::find(entries_, holder, &Entry::holder);
    HORUS_CHECK(leaving != entries_.end() && leaving->blockers == 0);
    for (auto later = leaving + 1; waiting_ > 0 && later != entries_.end(); ++later) {
      if (blocks(*leaving, *later) && --later->blockers == 0) {
        --waiting_;
        granted(later->holder);
      }
    }
    entries_.erase(leaving);
  }

 private:
  struct Entry {
    Range range;
    Holder* holder;
    uint32_t blockers;
    LockMode mode;
  };

  static bool blocks(const Entry& earlier, const Entry& later) {
    return earlier.range.start < later.range.end && later.range.start < earlier.range.end &&
           (earlier.mode == LockMode::exclusive ||
            (earlier.mode == LockMode::shared && later.mode == LockMode::exclusive));
  }

  std::vector<Entry> entries_;  // oldest first
  size_t waiting_ = 0;
};

}  // namespace horus
