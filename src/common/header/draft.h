#pragma once

#include "common/header/contents.h"
#include "common/keys/key_wrapper.h"

namespace horus {

// A header opened by an owner. Change it, then sign it. A failed step may leave the draft half
// changed, so drop it.
class Draft {
 public:
  // A new image: a UUID, a master key, one tree and no lockbox.
  static Draft create(ImageName image, std::string rbd_id, Cipher cipher, LayoutFields layout,
                      TreeShape shape);
  // The caller has checked the anchor. `lockbox_id` is where `master` came from.
  static Result<Draft> open(const SignedHeader& header, MasterKey master, uint32_t lockbox_id);

  // Edit the name, state, sequence, sweeps, notes and endorsements directly. Use the calls below
  // for trees, lockboxes and keys.
  [[nodiscard]] Header& fields() { return fields_; }
  [[nodiscard]] const Header& fields() const { return fields_; }
  [[nodiscard]] Policy& policy() { return contents_.policy; }
  [[nodiscard]] const Contents& contents() const { return contents_; }
  [[nodiscard]] uint32_t opened_with() const { return opened_with_; }

  // Starts a new write tree. `newest_snapshot` is the highest snapshot id that the image has now,
  // or 0. Fails on XTS, and at the limit of trees.
  Result<TreeId> add_tree(uint64_t newest_snapshot);
  // Not the write tree. A sweep that names it then names the next newer tree.
  void drop_tree(TreeId id);
  // Adds the trees that only `other` has, as older than ours. Fails if the layouts differ.
  Status merge_trees(const Draft& other);

  // Each returns the new lockbox's id.
  Result<uint32_t> add_passphrase(std::string label, ByteView passphrase, const Argon2Cost& cost);
  Result<uint32_t> add_identity(std::string label, const SealingKey& recipient);
  Result<uint32_t> add_kds(std::string label, const SealingKey& recipient);
  // If that Vault key has a lockbox already, it is wrapped anew under the key's newest version.
  Result<uint32_t> add_vault(std::string label, KeyWrapper& vault);
  // Also does `replace_keys`, once per draft. Signing fails if no owner's lockbox is left.
  Status remove_lockbox(uint32_t id, uint64_t newest_snapshot);
  // A new master key and image key and, with GCM, a new write tree.
  Status replace_keys(uint64_t newest_snapshot);

  // Identity and KDS lockboxes open only under an endorsement. Replaces this owner's earlier one.
  Status endorse(const OwnerKeys& owner);

  // For a rename or a migration: a new name, the same keys and grants.
  void adopt_as_moved(ImageName image, std::string rbd_id);
  // For a copy or a clone: a new UUID and keys, and no grants.
  Status adopt_as_copy(ImageName image, std::string rbd_id, uint64_t newest_snapshot);

  // The next header: its sequence number is one above `fields().sequence`.
  Result<SignedHeader> sign() const;

 private:
  Draft() = default;
  Result<uint32_t> add_lockbox(Lockbox lockbox);

  Header fields_;
  Contents contents_;
  MasterKey master_;
  uint32_t opened_with_ = 0;
  uint32_t next_lockbox_id_ = 1;
  bool keys_replaced_ = false;
};

}  // namespace horus
