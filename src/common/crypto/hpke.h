#pragma once

#include "common/crypto/public_key.h"

// RFC 9180, base mode, one message, no associated data: DHKEM(X25519, HKDF-SHA256), HKDF-SHA256,
// AES-256-GCM. OpenSSL has HPKE only from 3.2.
namespace horus {

// The encapsulated key, then the ciphertext. Fails if `recipient` is not a usable key.
Result<Bytes> hpke_seal(const SealingKey& recipient, ByteView info, ByteView plain);
std::optional<SecretBytes> hpke_open(const OpeningKey& key, ByteView info, ByteView sealed);

}  // namespace horus
