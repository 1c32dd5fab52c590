#pragma once

#include "common/base/bytes.h"

namespace horus {

// From OpenSSL's generator, which reseeds after fork. Stops the process if it has no entropy.
void fill_random(MutableBytes out);

Bytes random_bytes(size_t count);

template <typename SecretType>
SecretType random_secret() {
  SecretType secret;
  fill_random(secret.writable());
  return secret;
}

}  // namespace horus
