#pragma once

#include <cstddef>
#include <span>
#include <utility>

#include "common/base/bytes.h"
#include "common/base/result.h"

namespace horus {

// Zeroes memory in a way that the optimizer cannot drop.
void wipe(MutableBytes bytes);

// Compares in time that depends only on the lengths.
bool equal_secrets(ByteView a, ByteView b);

// Bytes that stay out of swap and core dumps, and are wiped when dropped. They start as zeros and
// are aligned to 64 bytes. Making one takes a lock, so keep it off the per-block path.
class SecretBytes {
 public:
  SecretBytes() = default;
  explicit SecretBytes(size_t size);
  static SecretBytes copy_of(ByteView bytes);

  SecretBytes(SecretBytes&& other) noexcept { swap(other); }
  SecretBytes& operator=(SecretBytes&& other) noexcept {
    SecretBytes(std::move(other)).swap(*this);
    return *this;
  }
  SecretBytes(const SecretBytes&) = delete;
  SecretBytes& operator=(const SecretBytes&) = delete;
  ~SecretBytes();

  [[nodiscard]] SecretBytes clone() const { return copy_of(expose()); }
  [[nodiscard]] ByteView expose() const { return {data_, size_}; }
  [[nodiscard]] MutableBytes writable() { return {data_, size_}; }
  [[nodiscard]] size_t size() const { return size_; }
  [[nodiscard]] bool empty() const { return size_ == 0; }

 private:
  void swap(SecretBytes& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
  }

  uint8_t* data_ = nullptr;
  size_t size_ = 0;
};

SecretBytes concat_secret(std::initializer_list<ByteView> parts);

// A secret of fixed size. The tag keeps keys of different purposes from being mixed up.
template <size_t Size, typename Tag>
class Secret {
 public:
  static constexpr size_t kSize = Size;

  Secret() : bytes_(Size) {}
  static Secret copy_of(ByteView bytes) {
    HORUS_CHECK(bytes.size() == Size);
    return Secret(SecretBytes::copy_of(bytes));
  }

  [[nodiscard]] Secret clone() const { return Secret(bytes_.clone()); }
  [[nodiscard]] ByteView expose() const { return bytes_.expose(); }
  [[nodiscard]] MutableBytes writable() { return bytes_.writable(); }

 private:
  explicit Secret(SecretBytes bytes) : bytes_(std::move(bytes)) {}

  SecretBytes bytes_;
};

}  // namespace horus
