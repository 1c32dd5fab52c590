#pragma once

#include <map>
#include <string>

namespace horus {

// How librbd caches the writes of one handle.
struct CachePolicy {
  bool writes_through_until_flush = false;  // and acknowledges them early from the first flush on
  bool writes_back = false;
};

// The connection's own settings for caches. Take them at open, as the caller may change them later.
using CacheSettings = std::map<std::string, std::string>;
CacheSettings cache_settings_of(void* cluster);

// Adds the pool's and the image's overrides, which blocks for two round trips. Both are true if the
// settings cannot be read.
CachePolicy cache_policy_of(void* image, CacheSettings settings);

// Whether a client has started a persistent write log for it, or this one is set to. A flush leaves
// such a log's writes on the client's host.
bool has_write_log(void* image);

}  // namespace horus
