#pragma once

namespace horus {

// Whether the real rbd_image_t has a cache that is to acknowledge nothing early before the first
// flush, and that a write can go past. True if the settings cannot be read. Blocks.
bool writes_through_until_flush(void* image);

// Whether its settings ask for the persistent write log, where a flush leaves writes on this host.
bool has_write_log(void* image);

}  // namespace horus
