#include "common/crypto/hash.h"

#include <openssl/core_names.h>
#include <openssl/evp.h>
#include <openssl/kdf.h>

#include "common/crypto/openssl.h"

namespace horus {
namespace {

OSSL_PARAM octets(const char* name, ByteView bytes) {
  // OpenSSL takes a null pointer for "not given", even with a length of 0.
  static uint8_t nothing = 0;
  return OSSL_PARAM_construct_octet_string(
      name, bytes.empty() ? &nothing : const_cast<uint8_t*>(bytes.data()), bytes.size());
}

void hkdf(int mode, ByteView key, const OSSL_PARAM& input, MutableBytes out) {
  const openssl::Owned<EVP_KDF, EVP_KDF_free> kdf(EVP_KDF_fetch(nullptr, "HKDF", nullptr));
  const openssl::Owned<EVP_KDF_CTX, EVP_KDF_CTX_free> context(EVP_KDF_CTX_new(kdf.get()));
  std::string digest = "SHA256";
  const std::array parameters = {
      OSSL_PARAM_construct_int(OSSL_KDF_PARAM_MODE, &mode),
      OSSL_PARAM_construct_utf8_string(OSSL_KDF_PARAM_DIGEST, digest.data(), 0),
      octets(OSSL_KDF_PARAM_KEY, key), input, OSSL_PARAM_construct_end()};
  openssl::require(context &&
                   EVP_KDF_derive(context.get(), out.data(), out.size(), parameters.data()) == 1);
}

}  // namespace

Digest sha256(ByteView data) {
  Digest digest{};
  openssl::require(
      EVP_Digest(data.data(), data.size(), digest.data(), nullptr, EVP_sha256(), nullptr) == 1);
  return digest;
}

SecretBytes hkdf_extract(ByteView salt, ByteView secret) {
  SecretBytes key(sizeof(Digest));
  hkdf(EVP_KDF_HKDF_MODE_EXTRACT_ONLY, secret, octets(OSSL_KDF_PARAM_SALT, salt), key.writable());
  return key;
}

void hkdf_expand(ByteView key, ByteView info, MutableBytes out) {
  hkdf(EVP_KDF_HKDF_MODE_EXPAND_ONLY, key, octets(OSSL_KDF_PARAM_INFO, info), out);
}

}  // namespace horus
