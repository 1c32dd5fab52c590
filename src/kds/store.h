#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/base/bytes.h"
#include "common/base/image_name.h"
#include "common/base/result.h"

namespace horus::kds {

// What a node needs of Ceph. Calls block. Thread-safe. Every failure is `unavailable`, except
// `not_found` for a missing pool, image or header.
class Store {
 public:
  Store() = default;
  Store(const Store&) = delete;
  Store& operator=(const Store&) = delete;
  virtual ~Store() = default;

  // Never from a cache. `id` is the image's id as last seen, or empty, and is updated; with it the
  // read takes one round trip instead of two.
  virtual Result<std::string> read_header(const ImageName& image, std::string& id) = 0;

  // Small objects in the pool and namespace of `near`.
  virtual Result<std::optional<Bytes>> read(const ImageName& near, const std::string& object) = 0;
  // False if it exists. Of any number of callers, exactly one gets true.
  virtual Result<bool> create(const ImageName& near, const std::string& object, ByteView data) = 0;
  virtual Status replace(const ImageName& near, const std::string& object, ByteView data) = 0;
  virtual Status remove(const ImageName& near, const std::string& object) = 0;

  // An object that is a sorted set of keys.
  virtual Status add_key(const ImageName& near, const std::string& set, const std::string& key) = 0;
  virtual Status remove_key(const ImageName& near, const std::string& set,
                            const std::string& key) = 0;
  virtual Result<std::vector<std::string>> first_keys(const ImageName& near, const std::string& set,
                                                      size_t most) = 0;
};

}  // namespace horus::kds
