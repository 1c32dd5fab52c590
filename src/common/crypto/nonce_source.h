#pragma once

#include "common/crypto/engine.h"

namespace horus {

// Random bytes for nonces, made a page at a time: the output of the SP 800-108 key derivation under
// a key that the kernel draws for that page alone. The kernel empties the page in the child of a
// fork, however the fork was made, so parent and child never share a nonce.
// For one thread at a time.
class NonceSource {
 public:
  // `engine` must outlive it.
  explicit NonceSource(Engine& engine);
  NonceSource(const NonceSource&) = delete;
  NonceSource& operator=(const NonceSource&) = delete;
  ~NonceSource();

  void fill(MutableBytes out);

 private:
  struct Page;

  void refill();

  Engine& engine_;
  Page* page_ = nullptr;  // none where forks cannot be seen; then each nonce is from the kernel
};

}  // namespace horus
