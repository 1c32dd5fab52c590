#pragma once

#include <atomic>
#include <memory>

#include "kds/settings.h"
#include "kds/store.h"

namespace horus::kds {

// Reads RBD's own objects with librados. A node opens no image, so it takes no lock or watch, and
// needs no right to any data object.
class CephStore final : public Store {
 public:
  // Finds the cluster as `rbd` does, with `settings` on top.
  static Result<std::unique_ptr<CephStore>> connect(const CephSettings& settings);
  explicit CephStore(void* cluster) : cluster_(cluster) {}
  ~CephStore() override;

  // Whether a monitor answers, and this client is not blocklisted.
  Status probe();

  Result<std::string> read_header(const ImageName& image, std::string& id) override;
  Result<std::optional<Bytes>> read(const ImageName& near, const std::string& object) override;
  Result<bool> create(const ImageName& near, const std::string& object, ByteView data) override;
  Status replace(const ImageName& near, const std::string& object, ByteView data) override;
  Status remove(const ImageName& near, const std::string& object) override;
  Status add_key(const ImageName& near, const std::string& set, const std::string& key) override;
  Status remove_key(const ImageName& near, const std::string& set, const std::string& key) override;
  Result<std::vector<std::string>> first_keys(const ImageName& near, const std::string& set,
                                              size_t most) override;

 private:
  using Handle = std::unique_ptr<void, void (*)(void*)>;

  Result<Handle> open_pool(const ImageName& image);
  Result<std::string> read_id(const Handle& pool, const ImageName& image);
  // Runs the write that `fill` builds. True if it worked, and false if it failed with `harmless`.
  template <typename Fill>
  Result<bool> change(const ImageName& near, const std::string& object, int harmless,
                      const Fill& fill);
  Error failure(int code, std::string_view what);

  void* cluster_;  // rados_t
  std::atomic<bool> blocklisted_ = false;
};

}  // namespace horus::kds
