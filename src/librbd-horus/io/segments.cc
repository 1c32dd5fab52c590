#include "librbd-horus/io/segments.h"

#include "common/base/range.h"
#include "common/base/secret.h"

namespace horus {

MutableBytes Scratch::resize(size_t size) {
  if (size != size_) {
    clear();
    memory_ = std::make_unique_for_overwrite<uint8_t[]>(size);  // NOLINT(*-avoid-c-arrays)
    size_ = size;
  }
  return bytes();
}

void Scratch::clear() {
  if (size_ > 0) wipe(bytes());
  size_ = 0;
}

CallerBuffers::CallerBuffers(std::span<const iovec> vectors) {
  if (vectors.size() > 1) several_.reserve(vectors.size());
  for (const iovec& vector : vectors) {
    const MutableBytes part{static_cast<uint8_t*>(vector.iov_base), vector.iov_len};
    size_ += part.size();
    if (vectors.size() == 1) {
      only_ = part;
    } else if (!several_.empty() && std::to_address(several_.back().end()) == part.data()) {
      // Guests often pass neighbouring pages one by one, and longer runs share key derivation.
      several_.back() = {several_.back().data(), several_.back().size() + part.size()};
    } else {
      several_.push_back(part);
    }
  }
}

PlainSegments CallerBuffers::segments() const {
  return PlainSegments(several_.empty() ? std::span(&only_, 1) : std::span(several_), period_);
}

void CallerBuffers::keep(uint64_t length) {
  segments().gather(0, copy_.resize(length));
  only_ = copy_.bytes();
  several_.clear();
}

void CallerBuffers::keep_repeating(uint64_t length) {
  // Many repeats, so that a short pattern is still sealed in long runs.
  constexpr uint64_t kRunBytes = 128 * kKiB;
  period_ = size_;
  const uint64_t copied = round_up(std::min(length, kRunBytes), size_);
  keep(copied);
  period_ = copied;
}

}  // namespace horus
