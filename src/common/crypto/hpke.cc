#include "common/crypto/hpke.h"

#include <algorithm>

#include "common/crypto/aead.h"
#include "common/crypto/hash.h"
#include "common/crypto/random.h"

namespace horus {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view kVersion = "HPKE-v1";
constexpr std::string_view kKemSuite = "KEM\x00\x20"sv;
constexpr std::string_view kHpkeSuite = "HPKE\x00\x20\x00\x01\x00\x02"sv;
constexpr std::array<uint8_t, 1> kBaseMode = {0};

// LabeledExtract and LabeledExpand of section 4.
SecretBytes extract(std::string_view suite, ByteView salt, std::string_view label, ByteView input) {
  const Bytes prefix = concat({bytes_of(kVersion), bytes_of(suite), bytes_of(label)});
  return hkdf_extract(salt, concat_secret({prefix, input}).expose());
}

SecretBytes expand(std::string_view suite, const SecretBytes& key, std::string_view label,
                   ByteView info, uint8_t length) {
  const std::array<uint8_t, 2> size = {0, length};
  SecretBytes out(length);
  hkdf_expand(key.expose(),
              concat({size, bytes_of(kVersion), bytes_of(suite), bytes_of(label), info}),
              out.writable());
  return out;
}

struct MessageKey {
  SecretBytes key;
  SecretBytes nonce;
};

// ExtractAndExpand of section 4.1, then KeySchedule of section 5.1.
MessageKey schedule(const SecretBytes& agreed, const SealingKey& ephemeral,
                    const SealingKey& recipient, ByteView info) {
  const SecretBytes shared =
      expand(kKemSuite, extract(kKemSuite, {}, "eae_prk", agreed.expose()), "shared_secret",
             concat({ephemeral.bytes, recipient.bytes}), sizeof(Digest));
  const Bytes context = concat({kBaseMode, extract(kHpkeSuite, {}, "psk_id_hash", {}).expose(),
                                extract(kHpkeSuite, {}, "info_hash", info).expose()});
  const SecretBytes secret = extract(kHpkeSuite, shared.expose(), "secret", {});
  return {expand(kHpkeSuite, secret, "key", context, kAeadKeyBytes),
          expand(kHpkeSuite, secret, "base_nonce", context, kAeadNonceBytes)};
}

}  // namespace

Result<Bytes> hpke_seal(const SealingKey& recipient, ByteView info, ByteView plain) {
  const auto ephemeral_key = random_secret<OpeningKey>();
  const SealingKey ephemeral = public_key_of(ephemeral_key);
  const auto agreed = agree(ephemeral_key, recipient);
  if (!agreed) {
    return fail(ErrorKind::invalid, "the recipient's public key is not usable; make a new one");
  }
  const MessageKey keys = schedule(*agreed, ephemeral, recipient, info);
  return concat({ephemeral.bytes, aead_seal(keys.key.expose(), keys.nonce.expose(), {}, plain)});
}

std::optional<SecretBytes> hpke_open(const OpeningKey& key, ByteView info, ByteView sealed) {
  SealingKey ephemeral;
  if (sealed.size() < ephemeral.bytes.size()) return std::nullopt;
  std::copy_n(sealed.begin(), ephemeral.bytes.size(), ephemeral.bytes.begin());
  const auto agreed = agree(key, ephemeral);
  if (!agreed) return std::nullopt;
  const MessageKey keys = schedule(*agreed, ephemeral, public_key_of(key), info);
  return aead_open(keys.key.expose(), keys.nonce.expose(), {},
                   sealed.subspan(ephemeral.bytes.size()));
}

}  // namespace horus
