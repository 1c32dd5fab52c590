#include "common/crypto/public_key.h"

#include <openssl/evp.h>

#include "common/crypto/openssl.h"

namespace horus {
namespace {

using Key = openssl::Owned<EVP_PKEY, EVP_PKEY_free>;
using DigestContext = openssl::Owned<EVP_MD_CTX, EVP_MD_CTX_free>;

Key private_key(int type, ByteView bytes) {
  Key key(EVP_PKEY_new_raw_private_key(type, nullptr, bytes.data(), bytes.size()));
  openssl::require(key != nullptr);
  return key;
}

Key public_key(int type, ByteView bytes) {
  Key key(EVP_PKEY_new_raw_public_key(type, nullptr, bytes.data(), bytes.size()));
  openssl::require(key != nullptr);
  return key;
}

std::array<uint8_t, 32> public_bytes(int type, ByteView secret) {
  std::array<uint8_t, 32> bytes{};
  size_t size = bytes.size();
  openssl::require(
      EVP_PKEY_get_raw_public_key(private_key(type, secret).get(), bytes.data(), &size) == 1);
  return bytes;
}

}  // namespace

VerifyingKey public_key_of(const SigningKey& key) {
  return {public_bytes(EVP_PKEY_ED25519, key.expose())};
}

Signature sign(const SigningKey& key, ByteView message) {
  const Key signer = private_key(EVP_PKEY_ED25519, key.expose());
  const DigestContext context(EVP_MD_CTX_new());
  Signature signature{};
  size_t size = signature.size();
  openssl::require(
      context && EVP_DigestSignInit(context.get(), nullptr, nullptr, nullptr, signer.get()) == 1 &&
      EVP_DigestSign(context.get(), signature.data(), &size, message.data(), message.size()) == 1);
  return signature;
}

bool verify(const VerifyingKey& key, ByteView message, const Signature& signature) {
  const openssl::QuietErrors quiet;
  const Key verifier = public_key(EVP_PKEY_ED25519, key.bytes);
  const DigestContext context(EVP_MD_CTX_new());
  openssl::require(context && EVP_DigestVerifyInit(context.get(), nullptr, nullptr, nullptr,
                                                   verifier.get()) == 1);
  return EVP_DigestVerify(context.get(), signature.data(), signature.size(), message.data(),
                          message.size()) == 1;
}

SealingKey public_key_of(const OpeningKey& key) {
  return {public_bytes(EVP_PKEY_X25519, key.expose())};
}

std::optional<SecretBytes> agree(const OpeningKey& ours, const SealingKey& theirs) {
  const openssl::QuietErrors quiet;
  const Key own = private_key(EVP_PKEY_X25519, ours.expose());
  const Key peer = public_key(EVP_PKEY_X25519, theirs.bytes);
  const openssl::Owned<EVP_PKEY_CTX, EVP_PKEY_CTX_free> context(
      EVP_PKEY_CTX_new(own.get(), nullptr));
  openssl::require(context && EVP_PKEY_derive_init(context.get()) == 1);
  SecretBytes shared(32);
  size_t size = shared.size();
  // OpenSSL fails on the all-zero result, as RFC 9180 requires.
  if (EVP_PKEY_derive_set_peer(context.get(), peer.get()) != 1 ||
      EVP_PKEY_derive(context.get(), shared.writable().data(), &size) != 1) {
    return std::nullopt;
  }
  return shared;
}

}  // namespace horus
