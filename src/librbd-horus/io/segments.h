#pragma once

#include <sys/uio.h>

#include <algorithm>
#include <cstring>
#include <memory>

#include "common/base/bytes.h"

namespace horus {

// Plaintext that the plugin holds for a moment. It starts with any content, and is wiped.
class Scratch {
 public:
  Scratch() = default;
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() { clear(); }

  // Exactly `size` bytes. What it held is lost unless the size is the same.
  MutableBytes resize(size_t size);
  [[nodiscard]] MutableBytes bytes() const { return {memory_.get(), size_}; }

 private:
  void clear();

  std::unique_ptr<uint8_t[]> memory_;  // NOLINT(*-avoid-c-arrays): a vector would clear it first
  size_t size_ = 0;
};

// Several buffers as one run of bytes. Access in rising order takes constant time.
template <typename Span>
class Segments {
 public:
  // With a `period`, which is then their total size, the bytes repeat for ever.
  explicit Segments(std::span<const Span> parts, uint64_t period = 0)
      : parts_(parts), period_(period) {}

  // The contiguous bytes from `position` on. There is at least one.
  Span at(uint64_t position) {
    if (period_ != 0) position %= period_;
    if (position < base_) index_ = base_ = 0;
    while (position - base_ >= parts_[index_].size()) base_ += parts_[index_++].size();
    return parts_[index_].subspan(position - base_);
  }

  void gather(uint64_t position, MutableBytes out) {
    for (size_t done = 0; done < out.size();) {
      const Span part = at(position + done);
      const size_t count = std::min(part.size(), out.size() - done);
      std::memcpy(out.data() + done, part.data(), count);
      done += count;
    }
  }

  void scatter(uint64_t position, ByteView in) {
    for (size_t done = 0; done < in.size();) {
      const Span part = at(position + done);
      const size_t count = std::min(part.size(), in.size() - done);
      std::memcpy(part.data(), in.data() + done, count);
      done += count;
    }
  }

 private:
  std::span<const Span> parts_;
  uint64_t period_;
  size_t index_ = 0;
  uint64_t base_ = 0;  // the position of `parts_[index_]`
};

using StoredSegments = Segments<ByteView>;
using PlainSegments = Segments<MutableBytes>;

// The buffers of one request: the caller's, or a copy of them.
class CallerBuffers {
 public:
  explicit CallerBuffers(std::span<const iovec> vectors);

  [[nodiscard]] uint64_t size() const { return size_; }
  [[nodiscard]] PlainSegments segments() const;

  // Copies the first `length` bytes, and lets go of the caller's.
  void keep(uint64_t length);
  // The same for all of them, as a pattern that is repeated over `length` bytes.
  void keep_repeating(uint64_t length);

 private:
  MutableBytes only_;  // most requests have one buffer, and allocate nothing here
  std::vector<MutableBytes> several_;
  uint64_t size_ = 0;
  uint64_t period_ = 0;
  Scratch copy_;
};

}  // namespace horus
