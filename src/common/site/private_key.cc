// OpenSSL's decoders free several copies of a private key without wiping them. So the usual kinds
// are taken apart in place here, and OpenSSL gets only their numbers, which it does wipe.
#include <openssl/core_names.h>
#include <openssl/ec.h>

#include <algorithm>
#include <bit>
#include <optional>

#include "common/site/x509.h"

namespace horus::x509 {
namespace {

class DerCursor {
 public:
  explicit DerCursor(ByteView der) : rest_(der) {}

  // The content of the next element, if it has this tag. Otherwise nothing is consumed.
  std::optional<ByteView> take(int tag, int tag_class = V_ASN1_UNIVERSAL) {
    constexpr int kMalformedOrIndefinite = 0x81;
    if (rest_.empty()) return std::nullopt;
    const uint8_t* content = rest_.data();
    long size = 0;
    int found_tag = 0;
    int found_class = 0;
    const int flags = ASN1_get_object(&content, &size, &found_tag, &found_class, std::ssize(rest_));
    if ((flags & kMalformedOrIndefinite) != 0 || found_tag != tag || found_class != tag_class) {
      return std::nullopt;
    }
    rest_ = rest_.subspan(content - rest_.data() + size);
    return ByteView(content, size);
  }

  // Empty, unless the next element is such a one.
  DerCursor enter(int tag, int tag_class = V_ASN1_UNIVERSAL) {
    return DerCursor(take(tag, tag_class).value_or(ByteView()));
  }

  int take_nid() {
    const uint8_t* next = rest_.data();
    const long most = std::ssize(rest_);
    if (!take(V_ASN1_OBJECT)) return NID_undef;
    const Owned<ASN1_OBJECT, ASN1_OBJECT_free> object(d2i_ASN1_OBJECT(nullptr, &next, most));
    return OBJ_obj2nid(object.get());
  }

  [[nodiscard]] bool finished() const { return rest_.empty(); }

 private:
  ByteView rest_;
};

// The fields after the version, if `der` is one sequence that starts with one.
DerCursor fields_of(ByteView der) {
  DerCursor whole(der);
  DerCursor fields = whole.enter(V_ASN1_SEQUENCE);
  return whole.finished() && fields.take(V_ASN1_INTEGER) ? fields : DerCursor({});
}

class KeyParts {
 public:
  void add(const OSSL_PARAM& part) { parts_.push_back(part); }

  void add_number(const char* name, ByteView big_endian) {
    const MutableBytes number = numbers_.emplace_back(SecretBytes::copy_of(big_endian)).writable();
    if (std::endian::native == std::endian::little) std::ranges::reverse(number);
    add(OSSL_PARAM_construct_BN(name, number.data(), number.size()));
  }

  Key assemble(const char* algorithm) {
    add(OSSL_PARAM_construct_end());
    const Owned<EVP_PKEY_CTX, EVP_PKEY_CTX_free> context(
        EVP_PKEY_CTX_new_from_name(nullptr, algorithm, nullptr));
    EVP_PKEY* key = nullptr;
    const bool made = context && EVP_PKEY_fromdata_init(context.get()) == 1 &&
                      EVP_PKEY_fromdata(context.get(), &key, EVP_PKEY_KEYPAIR, parts_.data()) == 1;
    return Key(made ? key : nullptr);
  }

 private:
  std::vector<OSSL_PARAM> parts_;
  std::vector<SecretBytes> numbers_;
};

// Empty if it cannot be computed.
Bytes public_point(int curve, ByteView scalar) {
  const Owned<EC_GROUP, EC_GROUP_free> group(EC_GROUP_new_by_curve_name(curve));
  const Owned<EC_POINT, EC_POINT_free> point(group ? EC_POINT_new(group.get()) : nullptr);
  const Owned<BIGNUM, BN_clear_free> number(
      BN_bin2bn(scalar.data(), static_cast<int>(scalar.size()), nullptr));
  if (!point || !number) return {};
  BN_set_flags(number.get(), BN_FLG_CONSTTIME);
  if (EC_POINT_mul(group.get(), point.get(), number.get(), nullptr, nullptr, nullptr) != 1) {
    return {};
  }
  uint8_t* encoded = nullptr;
  const size_t size = EC_POINT_point2buf(group.get(), point.get(), POINT_CONVERSION_UNCOMPRESSED,
                                         &encoded, nullptr);
  Bytes copy(encoded, encoded + size);
  OPENSSL_free(encoded);
  return copy;
}

// RFC 5915. Inside PKCS #8 the curve is named outside, and the public point is optional anywhere.
Key elliptic_key(ByteView der, int curve = NID_undef) {
  constexpr size_t kMostScalarBytes = 128;
  DerCursor fields = fields_of(der);
  const auto scalar = fields.take(V_ASN1_OCTET_STRING);
  const int named = fields.enter(0, V_ASN1_CONTEXT_SPECIFIC).take_nid();
  const auto bits = fields.enter(1, V_ASN1_CONTEXT_SPECIFIC).take(V_ASN1_BIT_STRING);
  if (curve == NID_undef) curve = named;
  if (!scalar || scalar->size() > kMostScalarBytes || curve == NID_undef || !fields.finished()) {
    return nullptr;
  }
  // A bit string starts with the count of its unused bits.
  Bytes point = bits && !bits->empty() ? concat({bits->subspan(1)}) : public_point(curve, *scalar);
  if (point.empty()) return nullptr;
  std::string curve_name = OBJ_nid2sn(curve);
  KeyParts parts;
  parts.add(OSSL_PARAM_construct_utf8_string(OSSL_PKEY_PARAM_GROUP_NAME, curve_name.data(), 0));
  parts.add(OSSL_PARAM_construct_octet_string(OSSL_PKEY_PARAM_PUB_KEY, point.data(), point.size()));
  parts.add_number(OSSL_PKEY_PARAM_PRIV_KEY, *scalar);
  return parts.assemble("EC");
}

// RFC 8017, with two primes.
Key rsa_key(ByteView der) {
  DerCursor fields = fields_of(der);
  KeyParts parts;
  for (const char* name :
       {OSSL_PKEY_PARAM_RSA_N, OSSL_PKEY_PARAM_RSA_E, OSSL_PKEY_PARAM_RSA_D,
        OSSL_PKEY_PARAM_RSA_FACTOR1, OSSL_PKEY_PARAM_RSA_FACTOR2, OSSL_PKEY_PARAM_RSA_EXPONENT1,
        OSSL_PKEY_PARAM_RSA_EXPONENT2, OSSL_PKEY_PARAM_RSA_COEFFICIENT1}) {
    const auto number = fields.take(V_ASN1_INTEGER);
    if (!number) return nullptr;
    parts.add_number(name, *number);
  }
  return fields.finished() ? parts.assemble("RSA") : nullptr;
}

// RFC 8410.
Key ed25519_key(ByteView der) {
  DerCursor whole(der);
  const auto seed = whole.take(V_ASN1_OCTET_STRING);
  if (!seed || !whole.finished()) return nullptr;
  return Key(EVP_PKEY_new_raw_private_key(EVP_PKEY_ED25519, nullptr, seed->data(), seed->size()));
}

// RFC 5958.
Key pkcs8_key(ByteView der) {
  DerCursor fields = fields_of(der);
  DerCursor algorithm = fields.enter(V_ASN1_SEQUENCE);
  const int type = algorithm.take_nid();
  const ByteView key = fields.take(V_ASN1_OCTET_STRING).value_or(ByteView());
  if (type == EVP_PKEY_EC) return elliptic_key(key, algorithm.take_nid());
  if (type == EVP_PKEY_RSA) return rsa_key(key);
  if (type == EVP_PKEY_ED25519) return ed25519_key(key);
  return nullptr;
}

}  // namespace

Key decode_key(ByteView der) {
  const openssl::QuietErrors quiet;
  Key key = pkcs8_key(der);
  if (!key) key = elliptic_key(der);
  if (!key) key = rsa_key(der);
  return key ? std::move(key) : decode<Key>(d2i_AutoPrivateKey, der);
}

}  // namespace horus::x509
