#include "common/crypto/vaes.h"

#if defined(__x86_64__)

namespace horus::vaes {
namespace {

constexpr size_t kKeyBytes = 64;
constexpr Vec kOverflow{0x87, 0, 0x87, 0};  // x^128 = x^7 + x^2 + x + 1

struct BlockSetup {
  Schedule keys;  // the data key in the low lane, and the tweak key in the high one
  Vec first_tweak;
};

struct Scratch {
  std::array<Batch, 2> tweaks;  // of this step and of the next, by turns
  std::array<BlockSetup, kGroupBlocks> setups;
};
static_assert(sizeof(Scratch) == xts_scratch_bytes(kGroupBlocks));
static_assert(offsetof(Scratch, setups) + sizeof(BlockSetup) == xts_scratch_bytes(1));

// Each lane times x^(8 * kBytes). Shifts do it faster than a carry-less multiply, which would wait
// for the AES units.
template <int kBytes>
HORUS_VAES_INLINE Vec shift_tweak(Vec tweak) {
  const Vec overflow = _mm256_bsrli_epi128(tweak, 16 - kBytes);
  const Vec twice = overflow + overflow;
  return _mm256_alignr_epi8(tweak, tweak, 16 - kBytes) ^ twice ^ (twice + twice) ^ (overflow << 7);
}

// The round keys of the equivalent inverse cipher.
HORUS_VAES_INLINE void invert(Schedule& keys) {
  reload_from_memory();  // or GCC 14 splits the lanes by way of general registers
  HORUS_UNROLL
  for (size_t round = 1; round < kRounds; ++round) {
    auto* key = reinterpret_cast<__m128i*>(&keys[round]);
    *key = _mm_aesimc_si128(*key);
  }
}

template <Direction kDirection>
HORUS_VAES_INLINE void set_up(const uint8_t* key, const BlockJob& job, BlockSetup& setup) {
  std::array<Vec, 1> tweak{broadcast(job.iv.data())};
  expand(key, key + kKeyBytes / 2, tweak, KeepBothLanes{setup.keys});
  if (kDirection == Direction::decrypt) invert(setup.keys);
  const Vec first = _mm256_permute2x128_si256(tweak[0], tweak[0], 0x11);
  setup.first_tweak = join_low_lanes(first, times_x(first, kOverflow));
}

HORUS_VAES_INLINE void spread_tweaks(Vec tweak, Batch& tweaks) {
  HORUS_UNROLL
  for (size_t i = 0; i < kWidth / 2; ++i) {
    tweaks[i] = tweak;
    tweaks[i + kWidth / 2] = shift_tweak<1>(tweak);
    tweak = times_x(times_x(tweak, kOverflow), kOverflow);
  }
}

template <Direction kDirection>
HORUS_VAES_INLINE Vec round_key(const Schedule& keys, size_t round) {
  return broadcast_lane(keys[kDirection == Direction::encrypt ? round : kRounds - round], 0);
}

// Sixteen AES blocks. The tweaks of the next sixteen are made between the rounds.
template <Direction kDirection>
HORUS_VAES_INLINE void step(const Schedule& keys, const Batch& tweaks, Batch& next_tweaks,
                            const uint8_t* in, uint8_t* out) {
  Batch blocks;
  const Vec first_key = round_key<kDirection>(keys, 0);
  HORUS_UNROLL
  for (size_t i = 0; i < kWidth; ++i) {
    blocks[i] = load(in + i * sizeof(Vec)) ^ tweaks[i] ^ first_key;
  }
  HORUS_UNROLL
  for (size_t round = 1; round < kRounds; ++round) {
    reload_from_memory();
    middle_round<kDirection>(blocks, round_key<kDirection>(keys, round));
    const size_t i = 2 * (round - 2) / 3;  // two in every three rounds
    if (round > 1 && round % 3 != 0) next_tweaks[i] = shift_tweak<2>(tweaks[i]);
  }
  reload_from_memory();
  const Vec last_key = round_key<kDirection>(keys, kRounds);
  HORUS_UNROLL
  for (size_t i = 0; i < kWidth; ++i) {
    const Vec key = last_key ^ tweaks[i];
    store(out + i * sizeof(Vec), kDirection == Direction::encrypt
                                     ? _mm256_aesenclast_epi128(blocks[i], key)
                                     : _mm256_aesdeclast_epi128(blocks[i], key));
  }
}

template <Direction kDirection>
HORUS_VAES void run(const uint8_t* keys, std::span<const BlockJob> jobs, Scratch& scratch) {
  for (size_t first = 0; first < jobs.size(); first += kGroupBlocks) {
    const size_t count = std::min(kGroupBlocks, jobs.size() - first);
    for (size_t i = 0; i < count; ++i) {
      set_up<kDirection>(keys + (first + i) * kKeyBytes, jobs[first + i], scratch.setups[i]);
    }
    for (size_t i = 0; i < count; ++i) {
      const uint8_t* in = jobs[first + i].in;
      uint8_t* out = jobs[first + i].out;
      Batch* tweaks = &scratch.tweaks.front();
      Batch* next_tweaks = &scratch.tweaks.back();
      spread_tweaks(scratch.setups[i].first_tweak, *tweaks);
      for (size_t at = 0; at < kBlockBytes; at += kStepBytes) {
        step<kDirection>(scratch.setups[i].keys, *tweaks, *next_tweaks, in + at, out + at);
        std::swap(tweaks, next_tweaks);
      }
    }
  }
}

}  // namespace

HORUS_VAES void xts(Direction direction, const uint8_t* keys, std::span<const BlockJob> jobs,
                    uint8_t* scratch) {
  auto& memory = *reinterpret_cast<Scratch*>(scratch);
  if (direction == Direction::encrypt) {
    run<Direction::encrypt>(keys, jobs, memory);
  } else {
    run<Direction::decrypt>(keys, jobs, memory);
  }
}

}  // namespace horus::vaes

#endif
