#pragma once

#include "librbd-horus/client/key_source.h"

namespace horus {

// Range keys from the KDS nodes in `settings`, under a job ticket if they name one.
Result<std::unique_ptr<KeySource>> make_kds_key_source(const ClientSettings& settings);

}  // namespace horus
