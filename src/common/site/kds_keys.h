#pragma once

#include <string>
#include <vector>

#include "common/base/result.h"
#include "common/crypto/public_key.h"
#include "common/keys/key_wrapper.h"

// The private keys that the nodes of a KDS cluster share: one PEM file, newest key first.
namespace horus {

// Never empty. `vault` may be null if no key in the file is wrapped. Refuses a file that others
// can read.
Result<std::vector<OpeningKey>> load_kds_keys(const std::string& path, KeyWrapper* vault);
// With `vault`, the text holds only Vault's ciphertexts.
Result<SecretBytes> encode_kds_keys(const std::vector<OpeningKey>& keys, KeyWrapper* vault);

}  // namespace horus
