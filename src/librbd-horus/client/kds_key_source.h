#pragma once

#include "common/site/identity.h"
#include "librbd-horus/client/key_source.h"

namespace horus {

// Range keys from the KDS nodes in `settings`, under a job ticket if they name one.
// `identity` is theirs, if the caller has read it already.
Result<std::unique_ptr<KeySource>> make_kds_key_source(const ClientSettings& settings,
                                                       std::optional<Identity> identity);

}  // namespace horus
