#pragma once

#include <string>

#include "common/base/result.h"
#include "common/keys/owner_keys.h"

// The file that `trusted_owners` names, in the settings of both clients and the KDS:
//
//   [[owner]]
//   name = "alice"
//   key = "BASE64"     # or: file = "alice.pub"
//   pools = ["vms", "hpc/*"]
//
//   [[revoked]]        # overrides any [[owner]] with this key
//   key = "BASE64"
namespace horus {

inline constexpr const char* kTrustedOwnersFile = "owners.toml";

Result<OwnerTrust> load_trusted_owners(const std::string& path);
std::string encode_trusted_owner(const TrustedOwner& owner);
std::string encode_revoked_owner(const TrustedOwner& owner);

// The owners.toml beside an identity file, if there is one and the same user or root owns it.
// Whoever can write that file could replace the identity too.
Result<OwnerTrust> load_trusted_owners_beside(const std::string& identity_path);

}  // namespace horus
