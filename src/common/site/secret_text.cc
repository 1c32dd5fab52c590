#include "common/site/secret_text.h"

#include <openssl/evp.h>

#include <algorithm>

namespace horus {

SecretBytes secret_to_base64(ByteView bytes) {
  SecretBytes text((bytes.size() + 2) / 3 * 4 + 1);
  const int size =
      EVP_EncodeBlock(text.writable().data(), bytes.data(), static_cast<int>(bytes.size()));
  return SecretBytes::copy_of(text.expose().first(size));
}

std::optional<SecretBytes> secret_from_base64(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n\v\f";
  SecretBytes packed(text.size());
  size_t size = 0;
  for (const char c : text) {
    if (kSpace.find(c) == std::string_view::npos) packed.writable()[size++] = c;
  }
  const std::string_view digits = text_of(packed.expose().first(size));
  const std::string_view padding = digits.substr(std::min(digits.find('='), size));
  if (size == 0 || size % 4 != 0 || !std::string_view("==").starts_with(padding)) {
    return std::nullopt;
  }
  SecretBytes bytes(size / 4 * 3);
  const int decoded =
      EVP_DecodeBlock(bytes.writable().data(), packed.expose().data(), static_cast<int>(size));
  if (decoded != static_cast<int>(bytes.size())) return std::nullopt;
  return SecretBytes::copy_of(bytes.expose().first(bytes.size() - padding.size()));
}

SecretBytes secret_concat(const std::vector<ByteView>& parts) {
  size_t size = 0;
  for (const ByteView part : parts) size += part.size();
  SecretBytes whole(size);
  auto next = whole.writable().begin();
  for (const ByteView part : parts) next = std::ranges::copy(part, next).out;
  return whole;
}

}  // namespace horus
