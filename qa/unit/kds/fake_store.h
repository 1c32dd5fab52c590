#pragma once

#include <functional>
#include <map>
#include <set>

#include "kds/store.h"

namespace horus::kds {

// One pool in memory. Not thread-safe.
class FakeStore final : public Store {
 public:
  std::map<ImageName, std::string> headers;
  std::map<std::string, Bytes> objects;
  std::set<std::string> index;
  bool down = false;
  size_t header_reads = 0;
  std::function<void()> before_create;  // runs once, to let a rival in

  Result<std::string> read_header(const ImageName& image, std::string& /*id*/) override {
    ++header_reads;
    HORUS_TRY(reach());
    if (!headers.contains(image)) return fail(ErrorKind::not_found, "no such image");
    return headers.at(image);
  }
  Result<std::optional<Bytes>> read(const ImageName& /*near*/, const std::string& object) override {
    HORUS_TRY(reach());
    return objects.contains(object) ? std::optional(objects.at(object)) : std::nullopt;
  }
  Result<bool> create(const ImageName& /*near*/, const std::string& object,
                      ByteView data) override {
    if (before_create) std::exchange(before_create, nullptr)();
    HORUS_TRY(reach());
    return objects.try_emplace(object, data.begin(), data.end()).second;
  }
  Status replace(const ImageName& /*near*/, const std::string& object, ByteView data) override {
    objects.at(object).assign(data.begin(), data.end());
    return {};
  }
  Status remove(const ImageName& /*near*/, const std::string& object) override {
    objects.erase(object);
    return {};
  }
  Status add_key(const ImageName& /*near*/, const std::string& /*set*/,
                 const std::string& key) override {
    index.insert(key);
    return {};
  }
  Status remove_key(const ImageName& /*near*/, const std::string& /*set*/,
                    const std::string& key) override {
    index.erase(key);
    return {};
  }
  Result<std::vector<std::string>> first_keys(const ImageName& /*near*/, const std::string& /*set*/,
                                              size_t most) override {
    std::vector<std::string> keys(index.begin(), index.end());
    keys.resize(std::min(keys.size(), most));
    return keys;
  }

 private:
  Status reach() const { return down ? fail(ErrorKind::unavailable, "Ceph is down") : Status(); }
};

}  // namespace horus::kds
