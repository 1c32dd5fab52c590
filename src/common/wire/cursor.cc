#include "common/wire/cursor.h"

#include <bit>

namespace horus::wire {

void Writer::clear() {
  wipe(buffer_.writable().first(size_));
  size_ = 0;
}

size_t Writer::begin_string() {
  number<uint32_t>(0);
  return size_;
}

void Writer::end_string(size_t begun) {
  encode(size_ - begun, buffer_.writable().subspan(begun - sizeof(uint32_t), sizeof(uint32_t)));
}

void Writer::grow(size_t needed) {
  constexpr size_t kLeastBytes = 512;
  SecretBytes larger(std::bit_ceil(std::max(needed, kLeastBytes)));
  std::ranges::copy(view(), larger.writable().begin());
  buffer_ = std::move(larger);
}

}  // namespace horus::wire
