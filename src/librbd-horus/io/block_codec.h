#pragma once

#include <optional>

#include "common/keys/key_ring.h"
#include "librbd-horus/io/layout.h"

namespace horus {

// Why a run of blocks stopped, and where.
struct BlockFault {
  enum class Kind : uint8_t {
    damaged,       // the tag is wrong
    unknown_tree,  // the ring does not know the tree: the header is stale, or the block damaged
    missing_key,   // the ring knows the tree, but lacks this block's key
  };

  Kind kind = Kind::damaged;
  uint64_t block = 0;
  TreeId tree = 0;

  // Names the block. A missing key is `denied`, and the others are `corrupt`.
  [[nodiscard]] Error to_error() const;

  friend bool operator==(const BlockFault&, const BlockFault&) = default;
};

// Turns runs of whole blocks into their stored form and back; see "Blocks" in docs/format.md.
// Thread-safe, cheap to copy, and does not allocate once warm.
//
// `plain` is whole blocks from `first_block` on. `stored` is the bytes of Layout::extent() for
// them, and may lack the padding after the last block. The extents of neighbouring runs meet, so a
// request can be split at any block. Buffers need no alignment. With XTS they may be the same
// buffer; otherwise they must not overlap.
class BlockCodec {
 public:
  // XTS blocks do not name their tree, so they are opened under `xts_tree`. GCM ignores it.
  // `keys` must outlive the codec.
  BlockCodec(Layout layout, const KeyRing& keys, TreeId xts_tree)
      : layout_(layout), keys_(&keys), xts_tree_(xts_tree) {}

  [[nodiscard]] const Layout& layout() const { return layout_; }

  // Writes all of `stored`, with zeros as padding. After a fault, only the blocks before it are
  // sealed, and the rest of `stored` is as it was.
  [[nodiscard]] std::optional<BlockFault> seal(TreeId tree, uint64_t first_block, ByteView plain,
                                               MutableBytes stored) const;

  // A hole needs no key, so the caller checks the grant. After a fault, the blocks before it are
  // good, and the rest of `plain` is zeros; or, if opened in place, still the stored bytes. Either
  // way the caller can go on from there.
  [[nodiscard]] std::optional<BlockFault> open(uint64_t first_block, ByteView stored,
                                               MutableBytes plain) const;

  // The tree that the block at the start of `stored` claims, unchecked. Nothing for a hole.
  [[nodiscard]] std::optional<TreeId> tree_of(ByteView stored) const;

 private:
  Layout layout_;
  const KeyRing* keys_;
  TreeId xts_tree_;
};

}  // namespace horus
