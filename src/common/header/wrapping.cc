#include "common/header/wrapping.h"

#include "common/crypto/aead.h"

namespace horus {
namespace {

constexpr std::string_view kGrantsContext = "horus 1 grants";

Bytes root_context(TreeId id) {
  Bytes context = concat({bytes_of("horus 1 root")});
  for (const int shift : {24, 16, 8, 0}) context.push_back(id >> shift);
  return context;
}

Error undecryptable(std::string_view what) {
  return fail(ErrorKind::corrupt,
              "the Horus header is damaged (cannot decrypt {}); mend it with "
              "'rbd-horus header restore'",
              what);
}

}  // namespace

WrappingKey wrapping_key_of(const MasterKey& master) {
  WrappingKey key;
  hkdf_expand(master.expose(), bytes_of("horus 1 wrapping key"), key.writable());
  return key;
}

void wrap_contents(const WrappingKey& key, const Contents& contents, Header& header) {
  for (TreeEntry& tree : header.trees) {
    tree.wrapped_root =
        wrap(key.expose(), root_context(tree.id), contents.roots.at(tree.id).expose());
  }
  header.wrapped_grants =
      wrap(key.expose(), bytes_of(kGrantsContext), bytes_of(contents.policy.encode()));
}

Result<Contents> unwrap_contents(const WrappingKey& key, const Header& header) {
  Contents contents;
  for (const TreeEntry& tree : header.trees) {
    const auto root = unwrap(key.expose(), root_context(tree.id), tree.wrapped_root);
    if (!root) return undecryptable(fmt::format("tree {:08x}", tree.id));
    contents.roots.emplace(tree.id, RootKey::copy_of(root->expose()));
  }
  const auto grants = unwrap(key.expose(), bytes_of(kGrantsContext), header.wrapped_grants);
  if (!grants) return undecryptable("the grants");
  contents.policy =
      HORUS_TRY(Policy::decode(text_of(grants->expose())).within("the grants are damaged"));
  return contents;
}

}  // namespace horus
