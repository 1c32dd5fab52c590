#pragma once

#include <array>
#include <cstring>
#include <map>
#include <mutex>

#include "librbd-horus/io/layout.h"

namespace horus::fakes {

// The sparse, durable bytes of an image, which several clients may share. Each call is atomic.
class FakeDisk {
 public:
  explicit FakeDisk(StoredOffset size, uint64_t object_size = 4 * kMiB)
      : object_bytes(object_size), size_(to_bytes(size)) {}
  // A snapshot.
  FakeDisk(const FakeDisk& other) : object_bytes(other.object_bytes) {
    const std::lock_guard lock(other.mutex_);
    size_ = other.size_;
    pages_ = other.pages_;
  }
  FakeDisk& operator=(const FakeDisk&) = delete;
  ~FakeDisk() = default;

  const uint64_t object_bytes;

  uint64_t size() const {
    const std::lock_guard lock(mutex_);
    return size_;
  }

  void resize(StoredOffset new_size) {
    zero({to_bytes(new_size), size()});
    const std::lock_guard lock(mutex_);
    size_ = to_bytes(new_size);
  }

  void read(uint64_t offset, MutableBytes out) const {
    const std::lock_guard lock(mutex_);
    std::memset(out.data(), 0, out.size());
    const Range wanted{offset, offset + out.size()};
    for (auto page = first_page(wanted); touches(page, wanted); ++page) {
      const Range part = wanted.clip(range_of(page->first));
      std::memcpy(&out[part.start - offset], &page->second[part.start % kPageBytes], part.size());
    }
  }

  void write(uint64_t offset, ByteView data) {
    const std::lock_guard lock(mutex_);
    for (uint64_t at = offset; at < offset + data.size();) {
      const Range part = range_of(at / kPageBytes).clip({at, offset + data.size()});
      std::memcpy(&pages_[at / kPageBytes][at % kPageBytes], &data[at - offset], part.size());
      at = part.end;
    }
  }

  void zero(Range range) {
    const std::lock_guard lock(mutex_);
    if (range.empty()) return;
    for (auto page = pages_.lower_bound(range.start / kPageBytes); touches(page, range);) {
      const Range part = range.clip(range_of(page->first));
      std::memset(&page->second[part.start % kPageBytes], 0, part.size());
      page = page->second == Page{} ? pages_.erase(page) : std::next(page);
    }
  }

  std::vector<Range> allocated(Range range) const {
    const std::lock_guard lock(mutex_);
    std::vector<Range> found;
    for (auto page = first_page(range); !range.empty() && touches(page, range); ++page) {
      const Range part = range.clip(range_of(page->first));
      if (!found.empty() && found.back().end == part.start) {
        found.back().end = part.end;
      } else {
        found.push_back(part);
      }
    }
    return found;
  }

  void flip_bit(StoredOffset offset) {
    std::array<uint8_t, 1> byte{};
    read(to_bytes(offset), byte);
    byte[0] ^= 1U;
    write(to_bytes(offset), byte);
  }

 private:
  static constexpr uint64_t kPageBytes = 4 * kKiB;
  using Page = std::array<uint8_t, kPageBytes>;
  using Pages = std::map<uint64_t, Page>;

  static Range range_of(uint64_t page) { return {page * kPageBytes, (page + 1) * kPageBytes}; }
  Pages::const_iterator first_page(Range range) const {
    return pages_.lower_bound(range.start / kPageBytes);
  }
  bool touches(Pages::const_iterator page, Range range) const {
    return page != pages_.end() && page->first * kPageBytes < range.end;
  }

  mutable std::mutex mutex_;
  uint64_t size_ = 0;
  Pages pages_;
};

}  // namespace horus::fakes
