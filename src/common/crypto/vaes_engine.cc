#include "common/crypto/engine.h"
#include "common/crypto/vaes.h"

#if defined(__x86_64__)

#include <cpuid.h>

namespace horus {
namespace {

// "avx2" includes the check that the system saves the wide registers.
bool processor_has_vaes() {
  unsigned eax = 0;
  unsigned ebx = 0;
  unsigned ecx = 0;
  unsigned edx = 0;
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("aes") &&
         __builtin_cpu_supports("pclmul") && __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) != 0 &&
         (ecx & bit_VAES) != 0 && (ecx & bit_VPCLMULQDQ) != 0;
}

// The compiler knows that these registers need no saving across a call.
[[gnu::noinline, gnu::target("avx")]] void zero_avx_registers() { _mm256_zeroall(); }

class VaesEngine final : public Engine {
 public:
  void prepare(ByteView key, MutableBytes prepared) override {
    vaes::prepare(key.data(), prepared.data());
  }

  void derive(ByteView prepared, KdfLabel label, uint64_t first_index, MutableBytes keys) override {
    vaes::derive(prepared.data(), label, first_index, keys);
  }

  void prepare_child(ByteView parent, KdfLabel label, uint64_t index,
                     MutableBytes prepared) override {
    vaes::prepare_child(parent.data(), label, index, prepared.data());
  }

  void xts(Direction direction, ByteView keys, std::span<const BlockJob> jobs) override {
    vaes::xts(direction, keys.data(), jobs, scratch(vaes::xts_scratch_bytes(jobs.size())));
  }

  void gcm_seal(ByteView keys, std::span<BlockJob> jobs) override {
    vaes::gcm_seal(keys.data(), jobs, scratch(vaes::gcm_scratch_bytes(jobs.size())));
  }

  size_t gcm_open(ByteView keys, std::span<const BlockJob> jobs) override {
    return vaes::gcm_open(keys.data(), jobs, scratch(vaes::gcm_scratch_bytes(jobs.size())));
  }

  void forget() override {
    zero_avx_registers();
    wipe(scratch_.writable().first(std::exchange(dirty_bytes_, 0)));
    wipe_stack<768>();
  }

 private:
  uint8_t* scratch(size_t bytes) {
    if (scratch_.size() < bytes) scratch_ = SecretBytes(bytes);
    dirty_bytes_ = std::max(dirty_bytes_, bytes);
    return scratch_.writable().data();
  }

  SecretBytes scratch_;
  size_t dirty_bytes_ = 0;
};

}  // namespace

std::unique_ptr<Engine> make_vaes_engine() {
  static const bool supported = processor_has_vaes();  // CPUID is slow in a virtual machine
  return supported ? std::make_unique<VaesEngine>() : nullptr;
}

void wipe_vector_registers() {
  if (__builtin_cpu_supports("avx")) zero_avx_registers();
}

}  // namespace horus

#else

std::unique_ptr<horus::Engine> horus::make_vaes_engine() { return nullptr; }

// Here only OpenSSL touches keys, and its next call overwrites them.
void horus::wipe_vector_registers() {}

#endif
