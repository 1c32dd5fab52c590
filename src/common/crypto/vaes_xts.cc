#include "common/crypto/vaes.h"

#if defined(__x86_64__)

namespace horus::vaes {
namespace {

constexpr size_t kKeyBytes = 64;

using RoundKeys = std::array<AesBlock, kRounds + 1>;

struct BlockSetup {
  RoundKeys keys;  // of the data key; the tweak key is used once, and not kept
  AesBlock first_tweak;
};

struct Scratch {
  std::array<Batch, 2> tweaks;  // of this step and of the next, by turns
  std::array<BlockSetup, kGroupBlocks> setups;
};
static_assert(sizeof(Scratch) == xts_scratch_bytes(kGroupBlocks));
static_assert(offsetof(Scratch, setups) + sizeof(BlockSetup) == xts_scratch_bytes(1));

// Bits that leave the top of a tweak come back at the bottom, times x^7 + x^2 + x + 1. A rotation
// adds the last term, and this gives the other three, for up to 16 bits in each 32-bit word. Shifts
// do it faster than a carry-less multiply, which would wait for the AES units.
HORUS_VAES_INLINE Vec reduction(Vec overflow) {
  const Vec twice = overflow + overflow;
  return twice ^ (twice + twice) ^ (overflow << 7);
}

// The first step's tweaks: `first`, which is in both lanes, times x^0 to x^15.
HORUS_VAES_INLINE void spread_tweaks(Vec first, Batch& tweaks) {
  const Vec swapped = _mm256_shuffle_epi32(first, 0x4e);
  Vec bits{0, 0, 1, 1};
  HORUS_UNROLL
  for (Vec& tweak : tweaks) {
    const Vec carries = _mm256_srlv_epi64(swapped, 64 - bits);
    tweak = _mm256_sllv_epi64(first, bits) ^ carries ^ reduction(carries & Vec{-1, 0, -1, 0});
    bits += 2;
  }
}

// The next step's tweaks are these times x^16. As tweak n is tweak 0 times x^n, the 16 bits that
// leave it lie n bits below the top of tweak 0. So one reduction serves four vectors from `first`
// on: word i of each lane is for vector first + i.
HORUS_VAES_INLINE Vec reductions(const Batch& tweaks, size_t first) {
  const auto* words = reinterpret_cast<const float*>(tweaks.data());
  const Vec top = _mm256_castps_si256(_mm256_broadcast_ss(words + 3));
  const int n = 16 - 2 * static_cast<int>(first);
  const Vec shifts = _mm256_setr_epi32(n, n - 2, n - 4, n - 6, n - 1, n - 3, n - 5, n - 7);
  return reduction(_mm256_srlv_epi32(top, shifts) & _mm256_set1_epi32(0xffff));
}

// `tweaks` times x^16, given their reductions in word `i` of `reduced`.
HORUS_VAES_INLINE Vec advance(Vec tweaks, Vec reduced, size_t i) {
  const int pick = 0x03020100 + 0x04040404 * static_cast<int>(i);
  const Vec bytes = _mm256_setr_epi32(pick, -1, -1, -1, pick, -1, -1, -1);
  const Vec word = i == 0 ? reduced & Vec{0xffffffff, 0, 0xffffffff, 0}  // spares a shuffle
                          : _mm256_shuffle_epi8(reduced, bytes);
  return _mm256_alignr_epi8(tweaks, tweaks, 14) ^ word;
}

// The round keys of the equivalent inverse cipher.
HORUS_VAES_INLINE void invert(RoundKeys& keys) {
  reload_from_memory();  // or GCC 14 takes the keys by way of general registers
  HORUS_UNROLL
  for (size_t round = 1; round < kRounds; ++round) {
    auto* key = reinterpret_cast<__m128i*>(&keys[round]);
    *key = _mm_aesimc_si128(*key);
  }
}

template <Direction kDirection>
HORUS_VAES_INLINE void set_up(const uint8_t* key, const BlockJob& job, BlockSetup& setup) {
  std::array<Vec, 1> tweak{broadcast(job.iv.data())};
  expand_pair(key, key + kKeyBytes / 2, tweak, KeepLowLane{setup.keys.data()});
  if (kDirection == Direction::decrypt) invert(setup.keys);
  store_high_lane(&setup.first_tweak, tweak[0]);
}

template <Direction kDirection>
HORUS_VAES_INLINE Vec round_key(const RoundKeys& keys, size_t round) {
  return broadcast(&keys[kDirection == Direction::encrypt ? round : kRounds - round]);
}

// Sixteen AES blocks. The tweaks of the next sixteen are made between the rounds.
template <Direction kDirection>
HORUS_VAES_INLINE void step(const RoundKeys& keys, const Batch& tweaks, Batch& next_tweaks,
                            const uint8_t* in, uint8_t* out) {
  Batch blocks;
  Vec reduced{};
  const Vec first_key = round_key<kDirection>(keys, 0);
  HORUS_UNROLL
  for (size_t i = 0; i < kWidth; ++i) {
    blocks[i] = load(in + i * sizeof(Vec)) ^ tweaks[i] ^ first_key;
  }
  HORUS_UNROLL
  for (size_t round = 1; round < kRounds; ++round) {
    reload_from_memory();
    middle_round<kDirection>(blocks, round_key<kDirection>(keys, round));
    const size_t first = round / 6 * 4;  // four vectors in rounds 1 to 5, and four in 7 to 11
    if (round == 1 || round == 7) {
      reduced = reductions(tweaks, first);
      finish_here(reduced);
    } else if (round % 6 >= 2) {
      const size_t i = round % 6 - 2;
      next_tweaks[first + i] = advance(tweaks[first + i], reduced, i);
    }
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
      spread_tweaks(broadcast(&scratch.setups[i].first_tweak), *tweaks);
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
