#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "common/base/image_name.h"
#include "common/base/range.h"
#include "common/crypto/argon2.h"
#include "common/crypto/cipher.h"
#include "common/crypto/hash.h"
#include "common/crypto/public_key.h"
#include "common/keys/tree_shape.h"

// The public fields of the header in docs/format.md. Nothing here needs a key.
namespace horus {

inline constexpr const char* kHeaderMetadataKey = "horus.header";

inline constexpr size_t kMaxHeaderBytes = 2'000'000;
inline constexpr size_t kMaxTrees = 256;
inline constexpr size_t kMaxLockboxes = 64;
inline constexpr size_t kMaxPassphraseLockboxes = 8;
inline constexpr size_t kMaxEndorsements = 16;
inline constexpr size_t kMaxImageKeys = 1024;
inline constexpr size_t kMaxSweeps = 256;
inline constexpr size_t kMaxNotes = 32;

enum class ImageState : uint8_t { ready, formatting, converting };
std::string_view state_name(ImageState state);

struct LayoutFields {
  uint64_t data_offset = 0;
  uint64_t group_bytes = 0;

  friend bool operator==(const LayoutFields&, const LayoutFields&) = default;
};

struct TreeEntry {
  TreeId id = 0;
  TreeShape shape;
  // Snapshots of the image `Header::rbd_id` up to this id are older than the tree. 0: none known.
  uint64_t after_snapshot = 0;
  Bytes wrapped_root;
};

enum class LockboxKind : uint8_t { passphrase, identity, kds, vault };
std::string_view kind_name(LockboxKind kind);

struct Lockbox {
  uint32_t id = 0;  // the number that users name it by
  LockboxKind kind = LockboxKind::passphrase;
  std::string label;
  SealingKey recipient;
  Bytes sealed;

  // Passphrase and Vault lockboxes carry their private key, wrapped together with an image key.
  VerifyingKey anchor;
  Bytes wrapped_key;
  Argon2Cost cost;        // passphrase only
  Bytes salt;             // passphrase only
  std::string vault_key;  // Vault only

  // Whether the same secret opens both, now and after Vault has retired older key versions.
  [[nodiscard]] bool opens_like(const Lockbox& other) const {
    return recipient == other.recipient && wrapped_key == other.wrapped_key;
  }
};

// A sweep is finished when no block of `coverage` in the head is under a tree older than `tree`.
struct Sweep {
  TreeId tree = 0;
  Coverage coverage;

  friend bool operator==(const Sweep&, const Sweep&) = default;
};

struct ImageKey {
  VerifyingKey key;
  Signature by_previous{};  // unused in the first
};

struct Endorsement {
  std::string owner_name;  // a claim, for messages only
  VerifyingKey owner;
  VerifyingKey image_key;
  Signature signature{};
};

struct Header {
  std::string uuid;
  ImageName image;
  std::string rbd_id;  // "POOL-ID.IMAGE-ID" when last adopted; tells a rename from a copy
  uint64_t sequence = 0;
  ImageState state = ImageState::ready;
  Cipher cipher = Cipher::gcm;
  LayoutFields layout;
  bool rescue_copy = true;
  bool served = false;           // some KDS has been able to open one of the trees
  std::vector<TreeEntry> trees;  // oldest first; the last is the write tree
  std::vector<Sweep> sweeps;
  std::vector<Lockbox> lockboxes;
  Bytes wrapped_grants;
  std::map<std::string, std::string> notes;  // unknown ones are kept and otherwise ignored
  std::vector<ImageKey> image_keys;          // oldest first; the last signs the header
  std::vector<Endorsement> endorsements;

  [[nodiscard]] const TreeEntry& write_tree() const { return trees.back(); }
  [[nodiscard]] const TreeEntry* find_tree(TreeId id) const;
  [[nodiscard]] bool has_image_key(const VerifyingKey& key) const;
};

// A header that is well-formed, within limits and signed by its own key. That shows it is whole,
// not whose it is: anyone can make one. `Owner` and `open_for_kds` check the anchor.
class SignedHeader {
 public:
  // Fails with `corrupt` if damaged, `unsupported` if too new, and `denied` if erased.
  static Result<SignedHeader> parse(std::string text);

  const Header* operator->() const { return &fields_; }
  [[nodiscard]] const Header& fields() const { return fields_; }
  [[nodiscard]] const std::string& text() const { return text_; }
  [[nodiscard]] const Digest& digest() const { return digest_; }  // SHA-256 of the text

  // Fails with `denied` if the header is foreign to the image called `actual`.
  Status check_name(const ImageName& actual) const;
  // Fails with `denied` unless the image is ready for data I/O.
  Status check_ready() const;
  // For open clients: fails unless this is the same image as `earlier`, and no older.
  Status check_follows(const SignedHeader& earlier) const;

 private:
  SignedHeader(Header fields, std::string text);

  Header fields_;
  std::string text_;
  Digest digest_;
};

// What `erase` leaves in place of a header, so that the image never looks plain.
std::string erased_header_text();
bool is_erased_header(std::string_view text);

}  // namespace horus
