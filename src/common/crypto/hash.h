#pragma once

#include <array>

#include "common/base/secret.h"

namespace horus {

using Digest = std::array<uint8_t, 32>;

Digest sha256(ByteView data);

// RFC 5869 with SHA-256.
SecretBytes hkdf_extract(ByteView salt, ByteView secret);
void hkdf_expand(ByteView key, ByteView info, MutableBytes out);

}  // namespace horus
