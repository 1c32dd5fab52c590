#pragma once

#include "common/base/bytes.h"

namespace horus {

// Random bytes for nonces, fetched from the kernel a page at a time. The kernel empties that page
// in the child of a fork, however the fork was made, so parent and child never share a nonce.
// For one thread at a time.
class NonceSource {
 public:
  NonceSource();
  NonceSource(const NonceSource&) = delete;
  NonceSource& operator=(const NonceSource&) = delete;
  ~NonceSource();

  void fill(MutableBytes out);

 private:
  struct Page;

  Page* page_ = nullptr;  // none where forks cannot be seen; then nothing is fetched ahead
};

}  // namespace horus
