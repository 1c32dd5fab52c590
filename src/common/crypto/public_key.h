#pragma once

#include <array>
#include <compare>
#include <optional>

#include "common/base/secret.h"

namespace horus {

// Ed25519 (RFC 8032). The private key is the seed.
using SigningKey = Secret<32, struct SigningKeyTag>;
using Signature = std::array<uint8_t, 64>;
struct VerifyingKey {
  std::array<uint8_t, 32> bytes{};
  friend auto operator<=>(const VerifyingKey&, const VerifyingKey&) = default;
};

VerifyingKey public_key_of(const SigningKey& key);
Signature sign(const SigningKey& key, ByteView message);
[[nodiscard]] bool verify(const VerifyingKey& key, ByteView message, const Signature& signature);

// X25519 (RFC 7748), for HPKE.
using OpeningKey = Secret<32, struct OpeningKeyTag>;
struct SealingKey {
  std::array<uint8_t, 32> bytes{};
  friend auto operator<=>(const SealingKey&, const SealingKey&) = default;
};

SealingKey public_key_of(const OpeningKey& key);
// Nothing if `theirs` is a point of small order.
std::optional<SecretBytes> agree(const OpeningKey& ours, const SealingKey& theirs);

}  // namespace horus
