#include "common/crypto/aead.h"

#include <openssl/evp.h>

#include "common/crypto/openssl.h"
#include "common/crypto/random.h"

namespace horus {
namespace {

using Context = openssl::Owned<EVP_CIPHER_CTX, EVP_CIPHER_CTX_free>;
enum Direction : uint8_t { kDecrypt = 0, kEncrypt = 1 };

// Everything but the tag.
Context run_gcm(Direction direction, ByteView key, ByteView nonce, ByteView associated, ByteView in,
                uint8_t* out) {
  HORUS_CHECK(key.size() == kAeadKeyBytes && nonce.size() == kAeadNonceBytes);
  Context context(EVP_CIPHER_CTX_new());
  openssl::require(context && EVP_CipherInit_ex2(context.get(), EVP_aes_256_gcm(), key.data(),
                                                 nonce.data(), direction, nullptr) == 1);
  const auto feed = [&](uint8_t* to, ByteView from) {
    int length = 0;
    openssl::require(from.empty() || EVP_CipherUpdate(context.get(), to, &length, from.data(),
                                                      static_cast<int>(from.size())) == 1);
  };
  feed(nullptr, associated);
  feed(out, in);
  return context;
}

bool finish(const Context& context) {
  uint8_t unused = 0;
  int length = 0;
  return EVP_CipherFinal_ex(context.get(), &unused, &length) == 1;
}

}  // namespace

Bytes aead_seal(ByteView key, ByteView nonce, ByteView associated, ByteView plain) {
  Bytes sealed(plain.size() + kAeadTagBytes);
  const Context context = run_gcm(kEncrypt, key, nonce, associated, plain, sealed.data());
  openssl::require(finish(context) &&
                   EVP_CIPHER_CTX_ctrl(context.get(), EVP_CTRL_AEAD_GET_TAG, kAeadTagBytes,
                                       &sealed[plain.size()]) == 1);
  return sealed;
}

std::optional<SecretBytes> aead_open(ByteView key, ByteView nonce, ByteView associated,
                                     ByteView sealed) {
  if (sealed.size() < kAeadTagBytes) return std::nullopt;
  SecretBytes plain(sealed.size() - kAeadTagBytes);
  const Context context = run_gcm(kDecrypt, key, nonce, associated, sealed.first(plain.size()),
                                  plain.writable().data());
  openssl::require(EVP_CIPHER_CTX_ctrl(context.get(), EVP_CTRL_AEAD_SET_TAG, kAeadTagBytes,
                                       const_cast<uint8_t*>(&sealed[plain.size()])) == 1);
  if (!finish(context)) return std::nullopt;
  return plain;
}

Bytes wrap(ByteView key, ByteView associated, ByteView plain) {
  const Bytes nonce = random_bytes(kAeadNonceBytes);
  return concat({nonce, aead_seal(key, nonce, associated, plain)});
}

std::optional<SecretBytes> unwrap(ByteView key, ByteView associated, ByteView wrapped) {
  if (wrapped.size() < kAeadNonceBytes) return std::nullopt;
  return aead_open(key, wrapped.first(kAeadNonceBytes), associated,
                   wrapped.subspan(kAeadNonceBytes));
}

}  // namespace horus
