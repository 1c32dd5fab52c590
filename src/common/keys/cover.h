#pragma once

#include <span>
#include <vector>

#include "common/crypto/cipher.h"
#include "common/crypto/kernels.h"
#include "common/keys/tree_shape.h"

namespace horus {

// Neighbouring nodes of one level.
struct NodeRun {
  uint8_t level = 0;
  uint64_t first = 0;
  uint64_t count = 0;

  friend bool operator==(const NodeRun&, const NodeRun&) = default;
};

// The fewest nodes that span exactly one range, from left to right. It never has the root. It is
// kept as at most two runs a level, so making one is cheap however many nodes it has.
class Cover {
 public:
  // `range` is whole blocks, ends at or before kMaxImageBytes, and may be empty. Nodes above
  // `top_level` are not used; the KDS protocol always has 0.
  Cover(TreeShape shape, Range range, uint8_t top_level = 0);

  [[nodiscard]] const TreeShape& shape() const { return shape_; }
  [[nodiscard]] Range range() const { return range_; }
  [[nodiscard]] std::span<const NodeRun> runs() const { return runs_; }
  // The number of nodes, up to 2^48. Check it before nodes() or RangeKeys::derive().
  [[nodiscard]] uint64_t size() const;
  [[nodiscard]] std::vector<Node> nodes() const;
  // What the first `count` nodes span. Those nodes are the cover of that range.
  [[nodiscard]] Range prefix(uint64_t count) const;

  // 32, or for the last level the size of a block key.
  [[nodiscard]] size_t node_key_bytes(Cipher cipher, uint8_t level) const;
  [[nodiscard]] uint64_t key_bytes(Cipher cipher) const;

 private:
  TreeShape shape_;
  Range range_;
  std::vector<NodeRun> runs_;
};

// The keys of a cover's nodes, in its order, end to end in one secret buffer. They open the
// cover's range and nothing else. A cipher takes only BlockKeys, which a KeyRing makes from these.
class RangeKeys {
 public:
  static RangeKeys derive(Cover cover, Cipher cipher, const RootKey& root,
                          Kernels kernels = default_kernels());
  // From the bytes of expose(). Fails if there are too many or too few for the cover.
  static Result<RangeKeys> copy_of(Cover cover, Cipher cipher, ByteView bytes);

  [[nodiscard]] const Cover& cover() const { return cover_; }
  [[nodiscard]] Cipher cipher() const { return cipher_; }
  [[nodiscard]] ByteView expose() const { return bytes_.expose(); }

 private:
  RangeKeys(Cover cover, Cipher cipher, SecretBytes bytes)
      : cover_(std::move(cover)), cipher_(cipher), bytes_(std::move(bytes)) {}

  Cover cover_;
  Cipher cipher_;
  SecretBytes bytes_;
};

}  // namespace horus
