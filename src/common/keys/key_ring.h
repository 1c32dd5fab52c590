#pragma once

#include <memory>
#include <optional>

#include "common/keys/cover.h"

namespace horus {

// The keys of a few consecutive blocks. Make one and use it many times.
class BlockKeys {
 public:
  static constexpr size_t kMostBlocks = 32;

  // One key after the other.
  [[nodiscard]] ByteView expose() const { return bytes_.expose().first(used_bytes_); }
  void wipe();

 private:
  friend class KeyRing;

  SecretBytes bytes_{kMostBlocks * block_key_bytes(Cipher::xts)};
  size_t used_bytes_ = 0;
  size_t dirty_bytes_ = 0;
};

// The keys that one open image holds: roots for an owner, range keys for a client. Thread-safe,
// and no call waits for more than a few microseconds of another's work.
class KeyRing {
 public:
  static constexpr size_t kMostTrees = 256;
  static constexpr size_t kDefaultBudgetBytes = 4 * kMiB;

  // Range keys beyond `budget_bytes` are forgotten, the least recently used first, but never the
  // ones just added. So a key can go missing at any time, and is then fetched again. Roots stay.
  explicit KeyRing(Cipher cipher, size_t budget_bytes = kDefaultBudgetBytes,
                   Kernels kernels = default_kernels());
  KeyRing(const KeyRing&) = delete;
  KeyRing& operator=(const KeyRing&) = delete;
  ~KeyRing();

  [[nodiscard]] Cipher cipher() const;
  [[nodiscard]] Kernels kernels() const;

  // Makes a tree known, with no key yet; the next two do that as well. Adding again is harmless.
  // All fail for a tree too many, or for another shape than the tree had before.
  Status add_tree(TreeId tree, const TreeShape& shape);
  Status add_root(TreeId tree, const TreeShape& shape, const RootKey& root);
  Status add_keys(TreeId tree, RangeKeys keys);

  [[nodiscard]] bool knows(TreeId tree) const;
  [[nodiscard]] std::vector<TreeId> trees() const;
  // The first stretch of `range`, widened to whole blocks, for which there is no key.
  [[nodiscard]] std::optional<Range> first_missing(TreeId tree, Range range) const;
  [[nodiscard]] bool holds(TreeId tree, Range range) const { return !first_missing(tree, range); }
  // What the range keys count for against the budget.
  [[nodiscard]] size_t fetched_bytes() const;

  // Each wipes the keys and all that was derived from them. A BlockCodec call that is under way
  // wipes the few block keys that it has before it returns.
  void drop_tree(TreeId tree);
  // For a grant that shrank: drops every set of range keys that reaches outside `granted`.
  void drop_outside(const Coverage& granted);
  // Drops all keys. The trees stay known.
  void wipe();

  // Fills `out` with the keys of up to `count` blocks from `first_block`, and returns how many.
  // That is 0 only if `count` is, or if the first one's key is missing.
  [[nodiscard]] size_t derive(TreeId tree, uint64_t first_block, size_t count,
                              BlockKeys& out) const;

 private:
  struct State;

  std::unique_ptr<State> state_;
};

}  // namespace horus
