#include <gtest/gtest.h>
#include <openssl/evp.h>

#include "common/site/x509.h"

namespace horus {
namespace {

template <typename Object>
Bytes der_of(int (*i2d)(const Object*, uint8_t**), const Object* object) {
  Bytes der(i2d(object, nullptr));
  uint8_t* next = der.data();
  i2d(object, &next);
  return der;
}

Bytes pkcs8_of(const x509::Key& key) {
  const x509::Owned<PKCS8_PRIV_KEY_INFO, PKCS8_PRIV_KEY_INFO_free> info(EVP_PKEY2PKCS8(key.get()));
  return der_of(i2d_PKCS8_PRIV_KEY_INFO, info.get());
}

// OpenSSL's encoder is the reference: what it wrote must come back whole, and nothing else passes.
void expect_round_trips(const x509::Key& key) {
  ASSERT_NE(key, nullptr);
  for (const Bytes& der : {pkcs8_of(key), der_of(i2d_PrivateKey, key.get())}) {
    ERR_clear_error();
    const x509::Key decoded = x509::decode_key(der);
    ASSERT_NE(decoded, nullptr);
    EXPECT_EQ(pkcs8_of(decoded), pkcs8_of(key));
    EXPECT_EQ(x509::decode_key(concat({der, Bytes(1)})), nullptr);
    for (const size_t size : {size_t{0}, size_t{1}, size_t{7}, der.size() / 2, der.size() - 1}) {
      EXPECT_EQ(x509::decode_key(ByteView(der).first(size)), nullptr) << size;
    }
    EXPECT_EQ(ERR_peek_error(), 0U);
  }
}

TEST(PrivateKey, EveryKindDecodesToWhatOpenSslEncoded) {
  for (const char* curve : {"P-256", "P-384", "P-521"}) {
    expect_round_trips(x509::Key(EVP_PKEY_Q_keygen(nullptr, nullptr, "EC", curve)));
  }
  expect_round_trips(x509::Key(EVP_PKEY_Q_keygen(nullptr, nullptr, "RSA", size_t{2048})));
  for (const char* algorithm : {"ED25519", "ED448"}) {
    expect_round_trips(x509::Key(EVP_PKEY_Q_keygen(nullptr, nullptr, algorithm)));
  }
}

}  // namespace
}  // namespace horus
