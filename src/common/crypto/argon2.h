#pragma once

#include "common/base/range.h"
#include "common/base/secret.h"

namespace horus {

struct Argon2Cost {
  uint32_t memory_kib = 256 * kKiB;
  uint32_t passes = 3;
  uint32_t lanes = 4;

  friend bool operator==(const Argon2Cost&, const Argon2Cost&) = default;
};

// For secrets that are already random, such as recovery keys.
inline constexpr Argon2Cost kLeastArgon2Cost{32, 1, 1};

// Fails on a cost outside the limits of docs/format.md.
Status check_cost(const Argon2Cost& cost);

// Argon2id, version 0x13. Costly calls take turns, across the host's processes, so that opening
// many disks at once does not exhaust memory.
Result<SecretBytes> argon2id(ByteView passphrase, ByteView salt, const Argon2Cost& cost,
                             size_t out_bytes);

}  // namespace horus
