#pragma once

#include "common/header/contents.h"
#include "common/keys/key_wrapper.h"

// One lockbox's cryptography. See "Lockboxes" in docs/format.md.
namespace horus {

inline constexpr size_t kSaltBytes = 16;
inline constexpr size_t kCommitmentBytes = 32;

// Whether the lockbox carries its own private key and anchor.
inline bool has_anchor(const Lockbox& box) {
  return box.kind == LockboxKind::passphrase || box.kind == LockboxKind::vault;
}

// Each makes a key pair and wraps its private half. The lockbox is not yet sealed.
Result<Lockbox> new_passphrase_lockbox(ByteView passphrase, const Argon2Cost& cost,
                                       const VerifyingKey& anchor);
Result<Lockbox> new_vault_lockbox(KeyWrapper& vault, const VerifyingKey& anchor);

// Success shows that whoever wrapped the key also chose `box.anchor`. A wrong secret is `denied`.
Result<OpeningKey> unwrap_with_passphrase(const Lockbox& box, ByteView passphrase);
Result<OpeningKey> unwrap_with_vault(const Lockbox& box, KeyWrapper& vault);
Status rewrap_with_vault(Lockbox& box, KeyWrapper& vault);

Status seal_lockbox(Lockbox& box, const MasterKey& master, const VerifyingKey& image_key);
// Opening proves nothing about who sealed it.
Result<MasterKey> open_owner_lockbox(const Header& header, const Lockbox& box,
                                     const OpeningKey& key);
Result<WrappingKey> open_kds_lockbox(const Header& header, const Lockbox& box,
                                     const OpeningKey& key);

// The lockbox of this kind that `key` belongs to, or null.
const Lockbox* find_lockbox(const Header& header, LockboxKind kind, const OpeningKey& key);

}  // namespace horus
