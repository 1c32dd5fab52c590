#include "common/base/secret.h"

#include <pthread.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstring>
#include <mutex>
#include <new>

#include "common/base/log.h"

namespace horus {
namespace {

constexpr size_t kSmallestCell = 64;
constexpr size_t kLargestCell = 4096;
constexpr size_t kSlabBytes = 16384;

uint8_t* map_private(size_t size) {
  void* pages = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) throw std::bad_alloc();
  madvise(pages, size, MADV_DONTDUMP);
  static std::atomic_flag warned;
  if (mlock(pages, size) != 0 && !warned.test_and_set()) {
    log::warning("cannot lock keys in memory, so they may reach swap; raise RLIMIT_MEMLOCK");
  }
  return static_cast<uint8_t*>(pages);
}

// Small secrets share locked pages, with one free list per power of two. OpenSSL's secure heap
// would do, but it is one per process, and the process belongs to the host program.
class Cells {
 public:
  // Never destroyed: secrets in other static objects may outlive it.
  static Cells& instance() {
    static auto* const cells = new Cells;
    return *cells;
  }

  uint8_t* take(size_t size) {
    const std::lock_guard lock(mutex_);
    const size_t cell_bytes = cell_size(size);
    std::vector<uint8_t*>& list = free_[std::countr_zero(cell_bytes)];
    if (list.empty()) {
      uint8_t* slab = map_private(kSlabBytes);
      for (size_t at = 0; at < kSlabBytes; at += cell_bytes) list.push_back(slab + at);
    }
    uint8_t* cell = list.back();
    list.pop_back();
    return cell;
  }

  void give_back(uint8_t* cell, size_t size) {
    const std::lock_guard lock(mutex_);
    free_[std::countr_zero(cell_size(size))].push_back(cell);
  }

 private:
  Cells() {
    const auto unlock = [] { instance().mutex_.unlock(); };
    pthread_atfork([] { instance().mutex_.lock(); }, unlock, unlock);
  }

  static size_t cell_size(size_t size) { return std::bit_ceil(std::max(size, kSmallestCell)); }

  std::mutex mutex_;
  std::array<std::vector<uint8_t*>, std::countr_zero(kLargestCell) + 1> free_;
};

}  // namespace

void wipe(MutableBytes bytes) {
  if (!bytes.empty()) explicit_bzero(bytes.data(), bytes.size());
}

bool equal_secrets(ByteView a, ByteView b) {
  if (a.size() != b.size()) return false;
  volatile uint8_t difference = 0;
  for (size_t i = 0; i < a.size(); ++i) difference = difference | (a[i] ^ b[i]);
  return difference == 0;
}

SecretBytes::SecretBytes(size_t size) : size_(size) {
  if (size == 0) return;
  data_ = size <= kLargestCell ? Cells::instance().take(size) : map_private(size);
}

SecretBytes SecretBytes::copy_of(ByteView bytes) {
  SecretBytes secret(bytes.size());
  std::copy(bytes.begin(), bytes.end(), secret.data_);
  return secret;
}

SecretBytes concat_secret(std::initializer_list<ByteView> parts) {
  size_t size = 0;
  for (const ByteView part : parts) size += part.size();
  SecretBytes whole(size);
  auto next = whole.writable().begin();
  for (const ByteView part : parts) next = std::copy(part.begin(), part.end(), next);
  return whole;
}

SecretBytes::~SecretBytes() {
  if (data_ == nullptr) return;
  wipe(writable());
  if (size_ <= kLargestCell) {
    Cells::instance().give_back(data_, size_);
  } else {
    munmap(data_, size_);
  }
}

}  // namespace horus
