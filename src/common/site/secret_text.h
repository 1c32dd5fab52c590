#pragma once

#include <optional>
#include <span>

#include "common/base/secret.h"

// Text that holds secrets, built without a copy in ordinary memory.
namespace horus {

SecretBytes secret_to_base64(ByteView bytes);
// White space is ignored.
std::optional<SecretBytes> secret_from_base64(std::string_view text);
SecretBytes secret_concat(const std::vector<ByteView>& parts);

}  // namespace horus
