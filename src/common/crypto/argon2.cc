#include "common/crypto/argon2.h"

#include <argon2.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <cerrno>
#include <chrono>
#include <cstddef>
#include <thread>

#include "common/base/descriptor.h"
#include "common/base/units.h"

namespace horus {
namespace {

constexpr uint64_t kMaxMemoryKib = 4 * kMiB;
constexpr uint32_t kMaxPasses = 16;
constexpr uint32_t kMaxLanes = 16;
constexpr uint64_t kCostlyMemoryKib = 32 * kKiB;

unsigned cores() { return std::max(1U, std::thread::hardware_concurrency()); }

// A turn is a name in the abstract socket namespace: it needs no file and no permission, and a
// dead process gives it back. Nothing listens on it. Turns only save memory, so after a long wait,
// or in a sandbox without such sockets, the caller goes ahead without one.
Descriptor take_turn() {
  using namespace std::chrono_literals;
  const unsigned turns = std::clamp(cores() / 4, 1U, 8U);
  Descriptor holder(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const auto deadline = std::chrono::steady_clock::now() + 2min;
  while (holder.valid() && std::chrono::steady_clock::now() < deadline) {
    for (unsigned turn = 0; turn < turns; ++turn) {
      sockaddr_un address{.sun_family = AF_UNIX};
      const size_t length = fmt::format("horus-argon2-{}", turn)
                                .copy(&address.sun_path[1], sizeof(address.sun_path) - 1);
      const socklen_t size = offsetof(sockaddr_un, sun_path) + 1 + length;
      if (bind(holder.get(), reinterpret_cast<sockaddr*>(&address), size) == 0) return holder;
      if (errno != EADDRINUSE) return {};
    }
    std::this_thread::sleep_for(20ms);
  }
  return {};
}

int allocate(uint8_t** memory, size_t size) {
  void* pages = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) {
    *memory = nullptr;
    return ARGON2_MEMORY_ALLOCATION_ERROR;
  }
  madvise(pages, size, MADV_DONTDUMP);
  *memory = static_cast<uint8_t*>(pages);
  return ARGON2_OK;
}

void release(uint8_t* memory, size_t size) { munmap(memory, size); }

}  // namespace

Status check_cost(const Argon2Cost& cost) {
  if (cost.lanes < 1 || cost.lanes > kMaxLanes || cost.passes < 1 || cost.passes > kMaxPasses) {
    return fail(ErrorKind::invalid, "Argon2 takes 1 to {} passes and 1 to {} lanes", kMaxPasses,
                kMaxLanes);
  }
  const uint64_t least_kib = uint64_t{8} * cost.lanes;
  if (cost.memory_kib < least_kib || cost.memory_kib > kMaxMemoryKib) {
    return fail(ErrorKind::invalid, "Argon2 memory of {} is out of range; choose from {} to {}",
                format_size(cost.memory_kib * kKiB), format_size(least_kib * kKiB),
                format_size(kMaxMemoryKib * kKiB));
  }
  return {};
}

Result<SecretBytes> argon2id(ByteView passphrase, ByteView salt, const Argon2Cost& cost,
                             size_t out_bytes) {
  HORUS_TRY(check_cost(cost));
  const bool costly = cost.memory_kib >= kCostlyMemoryKib;
  const Descriptor turn = costly ? take_turn() : Descriptor();
  SecretBytes out(out_bytes);
  argon2_context context{.out = out.writable().data(),
                         .outlen = static_cast<uint32_t>(out_bytes),
                         .pwd = const_cast<uint8_t*>(passphrase.data()),
                         .pwdlen = static_cast<uint32_t>(passphrase.size()),
                         .salt = const_cast<uint8_t*>(salt.data()),
                         .saltlen = static_cast<uint32_t>(salt.size()),
                         .t_cost = cost.passes,
                         .m_cost = cost.memory_kib,
                         .lanes = cost.lanes,
                         .threads = costly ? std::min(cost.lanes, cores()) : 1,
                         .version = ARGON2_VERSION_13,
                         .allocate_cbk = allocate,
                         .free_cbk = release};
  const int status = argon2id_ctx(&context);
  if (status != ARGON2_OK) {
    return fail(ErrorKind::io, "Argon2 failed ({}); this passphrase needs {} of free memory",
                argon2_error_message(status), format_size(cost.memory_kib * kKiB));
  }
  return out;
}

}  // namespace horus
