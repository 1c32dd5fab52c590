#include "common/base/bytes.h"

#include <array>
#include <cstring>

namespace horus {
namespace {

// An encoding of bytes as digits of a few bits each, most significant bit first.
class Alphabet {
 public:
  constexpr Alphabet(std::string_view digits, unsigned bits) : digits_(digits), bits_(bits) {
    values_.fill(kNoDigit);
    for (size_t i = 0; i < digits.size(); ++i) values_[static_cast<uint8_t>(digits[i])] = i;
  }

  std::string encode(ByteView bytes) const {
    std::string text;
    const unsigned mask = (1U << bits_) - 1;
    unsigned held = 0;
    unsigned count = 0;
    for (const uint8_t byte : bytes) {
      held = held << 8 | byte;
      for (count += 8; count >= bits_; count -= bits_) {
        text += digits_[held >> (count - bits_) & mask];
      }
    }
    if (count > 0) text += digits_[held << (bits_ - count) & mask];
    return text;
  }

  std::optional<Bytes> decode(std::string_view text) const {
    Bytes bytes;
    unsigned held = 0;
    unsigned count = 0;
    for (const char digit : text) {
      const uint8_t value = values_[static_cast<uint8_t>(digit)];
      if (value == kNoDigit) return std::nullopt;
      held = held << bits_ | value;
      count += bits_;
      if (count >= 8) {
        count -= 8;
        bytes.push_back(held >> count);
      }
    }
    if (count >= bits_ || (held & ((1U << count) - 1)) != 0) return std::nullopt;
    return bytes;
  }

 private:
  static constexpr uint8_t kNoDigit = 0xff;
  std::string_view digits_;
  unsigned bits_;
  std::array<uint8_t, 256> values_{};
};

constexpr Alphabet kHex("0123456789abcdef", 4);
constexpr Alphabet kBase64("ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/", 6);

}  // namespace

Bytes concat(std::initializer_list<ByteView> parts) {
  Bytes whole;
  for (const ByteView part : parts) whole.insert(whole.end(), part.begin(), part.end());
  return whole;
}

bool all_zero(ByteView bytes) {
  return bytes.empty() ||
         (bytes[0] == 0 && std::memcmp(bytes.data(), bytes.data() + 1, bytes.size() - 1) == 0);
}

std::string to_hex(ByteView bytes) { return kHex.encode(bytes); }

std::optional<Bytes> from_hex(std::string_view text) { return kHex.decode(text); }

std::string to_base64(ByteView bytes) {
  std::string text = kBase64.encode(bytes);
  text.append((4 - text.size() % 4) % 4, '=');
  return text;
}

std::optional<Bytes> from_base64(std::string_view text) {
  if (text.size() % 4 != 0) return std::nullopt;
  for (int i = 0; i < 2 && text.ends_with('='); ++i) text.remove_suffix(1);
  return kBase64.decode(text);
}

}  // namespace horus
