#include "common/header/contents.h"

#include "common/header/image_keys.h"
#include "common/header/lockbox.h"
#include "common/header/wrapping.h"

namespace horus {

Result<Contents> open_for_kds(const SignedHeader& header, std::span<const OpeningKey> keys,
                              const OwnerTrust& trust) {
  for (const OpeningKey& key : keys) {
    const Lockbox* box = find_lockbox(header.fields(), LockboxKind::kds, key);
    if (box == nullptr) continue;
    HORUS_TRY(check_endorsed(header.fields(), trust));
    const WrappingKey wrapping = HORUS_TRY(open_kds_lockbox(header.fields(), *box, key));
    return unwrap_contents(wrapping, header.fields());
  }
  return fail(ErrorKind::denied,
              "the image has no lockbox for this KDS; an owner can add one with "
              "'rbd-horus lockbox add --kds-key'");
}

}  // namespace horus
