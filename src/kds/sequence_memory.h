#pragma once

#include <map>
#include <mutex>
#include <string>

#include "common/header/header.h"

namespace horus::kds {

// The highest sequence number that this node has seen of each image. Its file is a log of text
// lines, which nodes on one host may share. Losing or damaging it loses only this protection.
// Thread-safe, but calls for one image name must not overlap.
class SequenceMemory {
 public:
  explicit SequenceMemory(std::string path) : path_(std::move(path)) {}

  // Reads the file, and makes it if there is none.
  Status load();

  // Fails with `denied` if a newer header of this image, or a later image of this name, was seen.
  // Otherwise remembers it, on disk too. Only for headers whose owner is trusted.
  Status admit(const Header& header);

 private:
  // An image is its pool, namespace and UUID. So an owner who is trusted in one pool cannot raise
  // the floor of an image in another.
  using Key = ImageName;
  struct Entry {
    uint64_t floor = 0;
    std::string name;  // empty once another image has taken it
  };
  using Entries = std::map<Key, Entry>;

  static std::string line(const Key& key, const Entry& entry);
  static Entries parse(std::string_view text, size_t& damaged);
  // Rewrites the file with one line an image, and returns what it holds.
  [[nodiscard]] Result<Entries> compact() const;
  Status append(std::string_view lines, bool then_compact) const;

  std::string path_;
  std::mutex mutex_;
  Entries entries_;
  std::map<ImageName, std::string> uuid_by_name_;
  size_t appended_ = 0;
};

}  // namespace horus::kds
