#pragma once

#include <openssl/err.h>
#include <openssl/x509.h>

#include "common/base/secret.h"
#include "common/crypto/openssl.h"

// Owning pointers and DER for OpenSSL's X.509 types. For .cc files only.
namespace horus::x509 {

using openssl::Owned;
using Cert = Owned<X509, X509_free>;
using Crl = Owned<X509_CRL, X509_CRL_free>;
using Key = Owned<EVP_PKEY, EVP_PKEY_free>;

// Null unless all of `der` is one object. The host program's error queue is left as it was.
template <typename Pointer>
Pointer decode(auto d2i, ByteView der) {
  const uint8_t* next = der.data();
  ERR_set_mark();
  Pointer object(d2i(nullptr, &next, static_cast<long>(der.size())));
  ERR_pop_to_mark();
  return next == der.data() + der.size() ? std::move(object) : nullptr;
}

inline Cert decode_cert(ByteView der) { return decode<Cert>(d2i_X509, der); }
inline Crl decode_crl(ByteView der) { return decode<Crl>(d2i_X509_CRL, der); }
inline Key decode_key(ByteView der) { return decode<Key>(d2i_AutoPrivateKey, der); }

}  // namespace horus::x509
