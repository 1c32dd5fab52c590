#pragma once

namespace horus {

// Whether the real rbd_image_t has a cache that is to acknowledge nothing early before the first
// flush, and that a write can go past. True if the settings cannot be read. Blocks.
bool writes_through_until_flush(void* image);

// Whether a client has started a persistent write log for it, or this one is set to. A flush leaves
// such a log's writes on the client's host.
bool has_write_log(void* image);

}  // namespace horus
