#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace horus {

// The cipher of an image's data blocks.
enum class Cipher : uint8_t { gcm, xts };

constexpr std::string_view cipher_name(Cipher cipher) {
  return cipher == Cipher::gcm ? "aes-256-gcm" : "aes-256-xts";
}

constexpr std::optional<Cipher> cipher_named(std::string_view name) {
  if (name == cipher_name(Cipher::gcm)) return Cipher::gcm;
  if (name == cipher_name(Cipher::xts)) return Cipher::xts;
  return std::nullopt;
}

constexpr size_t block_key_bytes(Cipher cipher) { return cipher == Cipher::gcm ? 32 : 64; }

}  // namespace horus
