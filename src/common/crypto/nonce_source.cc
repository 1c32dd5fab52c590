#include "common/crypto/nonce_source.h"

#include <sys/mman.h>
#include <sys/random.h>

#include <array>
#include <cerrno>
#include <cstring>

#include "common/base/result.h"

namespace horus {
namespace {

// The kernel's generator, not OpenSSL's: that one detects a fork by the process id, which a child
// in a new namespace can share with its parent.
void fill_from_kernel(MutableBytes out) {
  while (!out.empty()) {
    const ssize_t count = getrandom(out.data(), out.size(), 0);
    HORUS_CHECK(count > 0 || errno == EINTR);
    if (count > 0) out = out.subspan(count);
  }
}

// An emulator that accepts advice that does not exist is ignoring the real one too.
bool wipe_on_fork(void* start, size_t size) {
  return madvise(start, size, -1) != 0 && madvise(start, size, MADV_WIPEONFORK) == 0;
}

}  // namespace

// All zeros means empty.
struct NonceSource::Page {
  size_t unused;
  std::array<uint8_t, 4096 - kNodeKeyBytes> bytes;
};

NonceSource::NonceSource(Engine& engine) : engine_(engine) {
  void* page =
      mmap(nullptr, sizeof(Page), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (page == MAP_FAILED) return;
  if (wipe_on_fork(page, sizeof(Page))) {
    page_ = static_cast<Page*>(page);
  } else {
    munmap(page, sizeof(Page));
  }
}

NonceSource::~NonceSource() {
  if (page_ != nullptr) munmap(page_, sizeof(Page));
}

void NonceSource::fill(MutableBytes out) {
  if (page_ == nullptr || out.size() > page_->bytes.size()) {
    fill_from_kernel(out);
    return;
  }
  if (page_->unused < out.size()) refill();
  page_->unused -= out.size();
  std::memcpy(out.data(), page_->bytes.data() + page_->unused, out.size());
}

// The kernel would take over ten times as long to fill the page itself. Nonces are public, so this
// key needs no wiping.
void NonceSource::refill() {
  std::array<uint8_t, kNodeKeyBytes> key{};
  std::array<uint8_t, kPreparedKeyBytes> prepared{};
  fill_from_kernel(key);
  engine_.prepare(key, prepared);
  engine_.derive(prepared, {.key_bytes = kNodeKeyBytes}, 0, page_->bytes);
  page_->unused = page_->bytes.size();
}

}  // namespace horus
