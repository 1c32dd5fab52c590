#pragma once

#include <memory>
#include <optional>

#include "common/header/draft.h"

namespace horus {

// What someone has to prove that they own an image. Any mix may be set.
struct OwnerCredentials {
  std::optional<SecretBytes> passphrase;  // or a recovery key; already cleaned
  std::optional<OwnerKeys> identity;
  OwnerTrust trust;  // an identity always trusts itself as well
  std::shared_ptr<KeyWrapper> vault;

  [[nodiscard]] bool empty() const { return !passphrase && !identity && !vault; }
};

// Opens headers as an owner. It remembers the last lockbox key that it unwrapped, so a changed
// header costs no second Argon2 or Vault call. Not thread-safe.
class Owner {
 public:
  explicit Owner(OwnerCredentials credentials) : credentials_(std::move(credentials)) {}

  // Checks the anchor, and opens. The caller checks the name and the state. Fails with `denied`,
  // and the cause for each credential.
  Result<Draft> open(const SignedHeader& header);

  [[nodiscard]] const OwnerCredentials& credentials() const { return credentials_; }

 private:
  struct Unwrapped {
    OpeningKey key;
    VerifyingKey anchor;
  };

  Result<Draft> open_by_memory(const SignedHeader& header) const;
  Result<Draft> open_by_identity(const SignedHeader& header, const OwnerKeys& identity) const;
  Result<Draft> open_by_unwrapping(const SignedHeader& header, LockboxKind kind);

  OwnerCredentials credentials_;
  std::optional<Unwrapped> remembered_;
};

}  // namespace horus
