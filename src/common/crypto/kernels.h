#pragma once

#include <cstdint>
#include <string_view>

namespace horus {

// Whose code derives keys and encrypts blocks. Both give the same bytes.
enum class Kernels : uint8_t { openssl, vaes };

constexpr std::string_view kernels_name(Kernels kernels) {
  return kernels == Kernels::vaes ? "vaes-avx2" : "openssl";
}

// Whether this processor runs `kernels`, and they agree with OpenSSL in a self-test.
bool kernels_work(Kernels kernels);

// The fastest that work, unless HORUS_CRYPTO is "openssl" or use_openssl_only() was called.
Kernels default_kernels();

// For the setting `crypto = "openssl"`. It holds for all that this process opens from now on.
void use_openssl_only();

}  // namespace horus
