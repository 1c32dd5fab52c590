#pragma once

#include "common/header/contents.h"

// Encrypts and decrypts a header's roots and grants.
namespace horus {

WrappingKey wrapping_key_of(const MasterKey& master);

void wrap_contents(const WrappingKey& key, const Contents& contents, Header& header);
Result<Contents> unwrap_contents(const WrappingKey& key, const Header& header);

}  // namespace horus
