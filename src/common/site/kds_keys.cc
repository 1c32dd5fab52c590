#include "common/site/kds_keys.h"

#include "common/base/file.h"
#include "common/site/identity.h"
#include "common/site/pem.h"

namespace horus {
namespace {

constexpr std::string_view kPlainLabel = "HORUS KDS KEY";
constexpr std::string_view kWrappedLabel = "HORUS KDS KEY WRAPPED BY VAULT";

Result<OpeningKey> key_from(const PemBlock& block, KeyWrapper* vault) {
  SecretBytes key = block.content.clone();
  if (block.label == kWrappedLabel) {
    if (vault == nullptr) {
      return block.fault("Vault wraps this key; name its address and key in a [vault] section");
    }
    key = HORUS_TRY(vault->unwrap(text_of(block.content.expose())));
  } else if (block.label != kPlainLabel) {
    return block.fault(
        fmt::format("this is a {}, not a KDS's private key; use kds-keys.pem", block.label));
  }
  if (key.size() != OpeningKey::kSize) return block.fault("this key is damaged");
  return OpeningKey::copy_of(key.expose());
}

}  // namespace

Result<std::vector<OpeningKey>> load_kds_keys(const std::string& path, KeyWrapper* vault) {
  std::vector<OpeningKey> keys;
  for (const PemBlock& block : HORUS_TRY(load_pem(path))) {
    keys.push_back(HORUS_TRY(key_from(block, vault).within(path)));
  }
  HORUS_TRY(check_private(path));
  return keys;
}

Result<SecretBytes> encode_kds_keys(const std::vector<OpeningKey>& keys, KeyWrapper* vault) {
  PemWriter file;
  for (const OpeningKey& key : keys) {
    file.add_text(fmt::format("Fingerprint: {}\n", fingerprint(public_key_of(key))));
    if (vault == nullptr) {
      file.add(kPlainLabel, key.expose());
      continue;
    }
    file.add(kWrappedLabel, bytes_of(HORUS_TRY(vault->wrap(key.expose()))));
  }
  return file.finish();
}

}  // namespace horus
