#pragma once

namespace horus {

// Whether the real rbd_image_t has a cache that is to acknowledge nothing early before the first
// flush, and that a write can go past. True if the settings cannot be read. Blocks.
bool writes_through_until_flush(void* image);

}  // namespace horus
