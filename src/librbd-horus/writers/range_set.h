#pragma once

#include <vector>

#include "common/base/range.h"

namespace horus {

// A set of bytes that, unlike a Coverage, can also lose some.
class RangeSet {
 public:
  RangeSet() = default;
  explicit RangeSet(Range range) { add(range); }
  // Every range of `coverage`, and all that each of its strides spans.
  static RangeSet around(const Coverage& coverage);

  void add(Range range);
  void add(const RangeSet& other);
  void remove(Range range);
  void remove(const RangeSet& other);
  void keep_within(const RangeSet& other);

  [[nodiscard]] bool empty() const { return ranges_.empty(); }
  [[nodiscard]] bool contains(Range range) const;
  [[nodiscard]] bool contains(const RangeSet& other) const;
  [[nodiscard]] bool overlaps(Range range) const;
  [[nodiscard]] bool overlaps(const RangeSet& other) const;
  // From its first byte to its last.
  [[nodiscard]] Range hull() const;
  // `range`, stretched each way until it meets this set.
  [[nodiscard]] Range gap_around(Range range) const;

  [[nodiscard]] const std::vector<Range>& ranges() const { return ranges_; }  // sorted, apart
  [[nodiscard]] Coverage to_coverage() const;  // of a set of whole blocks

  friend bool operator==(const RangeSet&, const RangeSet&) = default;

 private:
  [[nodiscard]] std::vector<Range>::const_iterator first_ending_after(uint64_t offset) const;

  std::vector<Range> ranges_;
};

}  // namespace horus
