#pragma once

#include <optional>

#include "common/base/secret.h"

// AES-256-GCM for small messages. Data blocks have their own, faster code.
namespace horus {

inline constexpr size_t kAeadKeyBytes = 32;
inline constexpr size_t kAeadNonceBytes = 12;
inline constexpr size_t kAeadTagBytes = 16;

// Ciphertext, then tag.
Bytes aead_seal(ByteView key, ByteView nonce, ByteView associated, ByteView plain);
std::optional<SecretBytes> aead_open(ByteView key, ByteView nonce, ByteView associated,
                                     ByteView sealed);

// The same with a random nonce, which goes in front.
Bytes wrap(ByteView key, ByteView associated, ByteView plain);
std::optional<SecretBytes> unwrap(ByteView key, ByteView associated, ByteView wrapped);

}  // namespace horus
