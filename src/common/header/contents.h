#pragma once

#include <map>
#include <span>

#include "common/header/header.h"
#include "common/header/policy.h"
#include "common/keys/owner_keys.h"

namespace horus {

// Yields the image's signing key and its wrapping key. Only owners have it.
using MasterKey = Secret<32, struct MasterKeyTag>;
// Opens the roots and the grants. A KDS gets this alone, so it can serve keys but not sign.
using WrappingKey = Secret<32, struct WrappingKeyTag>;

// The encrypted part of a header.
struct Contents {
  std::map<TreeId, RootKey> roots;
  Policy policy;
};

// Opens a KDS lockbox with any of `keys`, once an owner in `trust` is seen to endorse the image's
// key. The caller checks the name, the state and the sequence number.
Result<Contents> open_for_kds(const SignedHeader& header, std::span<const OpeningKey> keys,
                              const OwnerTrust& trust);

}  // namespace horus
