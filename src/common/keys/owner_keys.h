#pragma once

#include <string>
#include <vector>

#include "common/crypto/public_key.h"

namespace horus {

// The long-lived keys of an identity file. Its TLS key and certificate are separate.
struct OwnerKeys {
  std::string name;
  SigningKey signing;
  OpeningKey opening;
};

// An owner whose endorsement of an image's key is believed, in the pools that match.
struct TrustedOwner {
  std::string name;  // for messages only
  VerifyingKey key;
  std::vector<std::string> pools;  // patterns for "pool", or for "pool/namespace"
};

using OwnerTrust = std::vector<TrustedOwner>;

}  // namespace horus
