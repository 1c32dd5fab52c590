#pragma once

#include <optional>

#include "common/keys/cover.h"

namespace horus::wire {

// The cover to send for the first granted piece of `window`, cut to `most_keys`, which is not 0.
// At both ends it takes the highest node that is wholly granted, even past the window. So a grant
// of the whole image is one key whatever the image's size, and growth needs no further request.
std::optional<Cover> next_cover(const TreeShape& shape, const Coverage& granted, Range window,
                                uint64_t most_keys);

}  // namespace horus::wire
