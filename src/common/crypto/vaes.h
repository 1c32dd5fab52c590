#pragma once

// What the VAES kernels share. They are built into every x86-64 binary, and entered only after a
// check of the processor. No branch, address or general register in them depends on a key or on
// data: secrets stay in vector registers. A vector has two lanes of one AES block each.
#if defined(__x86_64__)

#include <immintrin.h>

#include "common/crypto/engine.h"

#define HORUS_VAES __attribute__((target("avx2,aes,pclmul,vaes,vpclmulqdq")))
#define HORUS_VAES_INLINE HORUS_VAES __attribute__((always_inline)) inline
#define HORUS_UNROLL _Pragma("GCC unroll 16")

namespace horus::vaes {

using Vec = long long __attribute__((vector_size(32)));

inline constexpr size_t kRounds = 14;
// Eight vectors in flight keep two AES units busy, and leave half of the registers free.
inline constexpr size_t kWidth = 8;
inline constexpr size_t kStepBytes = kWidth * sizeof(Vec);
// Keys are set up for this many blocks at once, which hides the latency of their schedules.
inline constexpr size_t kGroupBlocks = 4;

using Batch = std::array<Vec, kWidth>;

// The secret memory that a call may use, which is 32-byte aligned.
constexpr size_t xts_scratch_bytes(size_t blocks) {
  return 512 + 256 * std::min(blocks, kGroupBlocks);
}
constexpr size_t gcm_scratch_bytes(size_t blocks) {
  return 928 * ((std::min(blocks, kGroupBlocks) + 1) / 2);
}

HORUS_VAES void prepare(const uint8_t* key, uint8_t* prepared);
HORUS_VAES void derive(const uint8_t* prepared, KdfLabel label, uint64_t first_index,
                       MutableBytes keys);
HORUS_VAES void prepare_child(const uint8_t* parent, KdfLabel label, uint64_t index,
                              uint8_t* prepared);
HORUS_VAES void xts(Direction direction, const uint8_t* keys, std::span<const BlockJob> jobs,
                    uint8_t* scratch);
HORUS_VAES void gcm_seal(const uint8_t* keys, std::span<BlockJob> jobs, uint8_t* scratch);
HORUS_VAES size_t gcm_open(const uint8_t* keys, std::span<const BlockJob> jobs, uint8_t* scratch);

HORUS_VAES_INLINE Vec load(const void* from) {
  return _mm256_loadu_si256(static_cast<const __m256i*>(from));
}

HORUS_VAES_INLINE void store(void* to, Vec value) {
  _mm256_storeu_si256(static_cast<__m256i*>(to), value);
}

HORUS_VAES_INLINE Vec load_lanes(const void* low, const void* high) {
  return _mm256_loadu2_m128i(static_cast<const __m128i*>(high), static_cast<const __m128i*>(low));
}

// The same 16 bytes in both lanes.
HORUS_VAES_INLINE Vec broadcast(const void* from) {
  return _mm256_broadcastsi128_si256(_mm_loadu_si128(static_cast<const __m128i*>(from)));
}

HORUS_VAES_INLINE void store_low_lane(void* to, Vec value) {
  _mm_storeu_si128(static_cast<__m128i*>(to), _mm256_castsi256_si128(value));
}

HORUS_VAES_INLINE void store_high_lane(void* to, Vec value) {
  _mm_storeu_si128(static_cast<__m128i*>(to), _mm256_extracti128_si256(value, 1));
}

HORUS_VAES_INLINE Vec join_low_lanes(Vec low, Vec high) {
  return _mm256_permute2x128_si256(low, high, 0x20);
}

HORUS_VAES_INLINE Vec join_high_lanes(Vec low, Vec high) {
  return _mm256_permute2x128_si256(low, high, 0x31);
}

HORUS_VAES_INLINE Vec reverse_bytes(Vec value) {
  constexpr long long kLow = 0x08090a0b0c0d0e0f;
  constexpr long long kHigh = 0x0001020304050607;
  return _mm256_shuffle_epi8(value, Vec{kLow, kHigh, kLow, kHigh});
}

// Keeps the compiler from moving work across this point. Left alone, it holds round keys and
// partial sums in registers that the loops need, and then spills them.
HORUS_VAES_INLINE void reload_from_memory() { asm volatile("" ::: "memory"); }

// Keeps the compiler from putting off or regrouping the work that makes `value`.
HORUS_VAES_INLINE void finish_here(Vec& value) { asm volatile("" : "+x"(value)); }

// One step of the AES-256 key schedule. With the same word in all four columns ShiftRows does
// nothing, so AESENCLAST is SubWord, and its key operand adds the rest.
HORUS_VAES_INLINE Vec next_round_key(Vec before_last, Vec last, size_t round) {
  const bool rotates = round % 2 == 0;
  const Vec word = _mm256_shuffle_epi8(last, _mm256_set1_epi32(rotates ? 0x0c0f0e0d : 0x0f0e0d0c));
  const long long rcon = rotates ? 1 << (round / 2 - 1) : 0;
  Vec sums{rcon, 0, rcon, 0};
  sums ^= before_last;
  sums ^= _mm256_bslli_epi128(sums, 4);
  sums ^= _mm256_bslli_epi128(sums, 8);
  return _mm256_aesenclast_epi128(word, sums);
}

// Expands two keys, one to a lane, and hands each round key to `keep`.
// Meanwhile it encrypts `blocks` under them, which adds almost nothing to the time.
template <size_t kCount, typename Keep>
HORUS_VAES_INLINE void expand(Vec first_half, Vec second_half, std::array<Vec, kCount>& blocks,
                              Keep keep) {
  Vec before_last = first_half;
  Vec last = second_half;
  keep(0, before_last);
  keep(1, last);
  HORUS_UNROLL
  for (Vec& block : blocks) block = _mm256_aesenc_epi128(block ^ before_last, last);
  HORUS_UNROLL
  for (size_t round = 2; round <= kRounds; ++round) {
    const Vec key = next_round_key(before_last, last, round);
    before_last = last;
    last = key;
    keep(round, key);
    HORUS_UNROLL
    for (Vec& block : blocks) {
      block =
          round < kRounds ? _mm256_aesenc_epi128(block, key) : _mm256_aesenclast_epi128(block, key);
    }
  }
}

// The same for the keys at `low` and `high`.
template <size_t kCount, typename Keep>
HORUS_VAES_INLINE void expand_pair(const uint8_t* low, const uint8_t* high,
                                   std::array<Vec, kCount>& blocks, Keep keep) {
  expand(join_low_lanes(load(low), load(high)), join_high_lanes(load(low), load(high)), blocks,
         keep);
}

struct KeepLowLane {
  AesBlock* round_keys;

  HORUS_VAES_INLINE void operator()(size_t round, Vec key) const {
    store_low_lane(round_keys + round, key);
  }
};

template <Direction kDirection, size_t kCount>
HORUS_VAES_INLINE void middle_round(std::array<Vec, kCount>& blocks, Vec key) {
  HORUS_UNROLL
  for (Vec& block : blocks) {
    block = kDirection == Direction::encrypt ? _mm256_aesenc_epi128(block, key)
                                             : _mm256_aesdec_epi128(block, key);
    finish_here(block);  // round by round, or one block's latency would set the pace
  }
}

}  // namespace horus::vaes

#endif
