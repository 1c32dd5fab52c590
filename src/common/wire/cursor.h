#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <string_view>

#include "common/base/secret.h"

// Every message and ticket is read and written through these two. Integers are big-endian.
namespace horus::wire {

// A read past the end yields zeros or nothing and spoils the reader for good. So a parser reads
// all its fields, and then asks `ok` or `finished` once.
class Reader {
 public:
  explicit Reader(ByteView bytes) : rest_(bytes) {}

  [[nodiscard]] bool ok() const { return ok_; }
  [[nodiscard]] bool finished() const { return ok_ && rest_.empty(); }

  ByteView bytes(size_t count) {
    ok_ = ok_ && count <= rest_.size();
    if (!ok_) return {};
    const ByteView taken = rest_.first(count);
    rest_ = rest_.subspan(count);
    return taken;
  }

  template <std::unsigned_integral Integer>
  Integer number() {
    uint64_t value = 0;
    for (const uint8_t byte : bytes(sizeof(Integer))) value = value << 8U | byte;
    return static_cast<Integer>(value);
  }

  template <size_t Size>
  void fill(std::array<uint8_t, Size>& out) {
    std::ranges::copy(bytes(Size), out.begin());
  }

  // A 4-byte length, then that many bytes.
  ByteView string() { return bytes(number<uint32_t>()); }
  std::string_view text() { return text_of(string()); }

 private:
  ByteView rest_;
  bool ok_ = true;
};

// A growing buffer in secret memory, since messages carry keys and tickets.
class Writer {
 public:
  [[nodiscard]] ByteView view() const { return buffer_.expose().first(size_); }
  [[nodiscard]] size_t size() const { return size_; }
  // Wipes the content and keeps the room.
  void clear();

  void bytes(ByteView data) {
    if (data.size() > buffer_.size() - size_) grow(size_ + data.size());
    std::ranges::copy(data, buffer_.writable().subspan(size_).begin());
    size_ += data.size();
  }

  template <std::unsigned_integral Integer>
  void number(Integer value) {
    std::array<uint8_t, sizeof(Integer)> encoded{};
    encode(value, encoded);
    bytes(encoded);
  }

  void string(ByteView data) {
    number<uint32_t>(data.size());
    bytes(data);
  }
  void text(std::string_view data) { string(bytes_of(data)); }

  // For a string whose length is not known yet: write its content between these two.
  [[nodiscard]] size_t begin_string();
  void end_string(size_t begun);

 private:
  static void encode(uint64_t value, MutableBytes out) {
    for (size_t i = out.size(); i > 0; --i, value >>= 8U) out[i - 1] = static_cast<uint8_t>(value);
  }
  void grow(size_t needed);

  SecretBytes buffer_;
  size_t size_ = 0;
};

}  // namespace horus::wire
