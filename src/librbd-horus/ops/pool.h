#pragma once

#include <functional>

#include "librbd-horus/rbd/stored_image.h"

namespace horus {

struct PoolFailure {
  ImageName image;
  Error error;
};

// Visits by name, opened read-only, each image of one pool and namespace that has a header, even
// a damaged one. Erased images are left out. One image's failure does not stop the others.
Result<std::vector<PoolFailure>> for_each_horus_image(
    const Pool& pool, const std::function<Status(const StoredImage&)>& visit);

// Success if there are none. Otherwise one error that names them, with the first one's kind.
Status summarize(const std::vector<PoolFailure>& failures);

}  // namespace horus
