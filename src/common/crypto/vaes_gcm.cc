#include "common/crypto/vaes.h"

#if defined(__x86_64__)

// GHASH is computed as POLYVAL of the byte-reversed blocks, with the hash key times x (RFC 8452,
// appendix A). Sixteen blocks are multiplied by H^16 down to H, summed, and reduced once.
namespace horus::vaes {
namespace {

constexpr size_t kKeyBytes = 32;
constexpr auto kTopTerms = static_cast<long long>(0xc200000000000000);
constexpr Vec kOverflow{1, kTopTerms, 1, kTopTerms};  // x^128 = x^127 + x^126 + x^121 + 1

// Two blocks, one in each lane.
struct PairSetup {
  Schedule keys;
  Vec tag_mask;
  std::array<Vec, 2 * kWidth> powers;  // H^16 first
};

// The powers of one block's H, in the order of the data: H^16 and H^15 first.
struct HashKey {
  Batch powers;
  std::array<Vec, kWidth / 2> folded;  // fold_halves() of each two of `powers`
};

struct Scratch {
  HashKey hash_key;
  std::array<PairSetup, kGroupBlocks / 2> pairs;
};
static_assert(sizeof(Scratch) == gcm_scratch_bytes(kGroupBlocks));
static_assert(offsetof(Scratch, pairs) + sizeof(PairSetup) == gcm_scratch_bytes(1));

// The 256-bit product low + middle * x^64 + high * x^128, in each lane.
struct Product {
  Vec low;
  Vec middle;
  Vec high;
};

// Montgomery reduction: the product over x^128.
HORUS_VAES_INLINE Vec reduce(Product product) {
  const Vec middle = product.middle ^ _mm256_shuffle_epi32(product.low, 0x4e) ^
                     _mm256_clmulepi64_epi128(product.low, kOverflow, 0x10);
  return product.high ^ _mm256_shuffle_epi32(middle, 0x4e) ^
         _mm256_clmulepi64_epi128(middle, kOverflow, 0x10);
}

HORUS_VAES_INLINE Vec multiply(Vec a, Vec b) {
  return reduce({_mm256_clmulepi64_epi128(a, b, 0x00),
                 _mm256_clmulepi64_epi128(a, b, 0x01) ^ _mm256_clmulepi64_epi128(a, b, 0x10),
                 _mm256_clmulepi64_epi128(a, b, 0x11)});
}

HORUS_VAES_INLINE Vec square(Vec a) {
  return reduce(
      {_mm256_clmulepi64_epi128(a, a, 0x00), Vec{}, _mm256_clmulepi64_epi128(a, a, 0x11)});
}

// Karatsuba's operands. In each lane, the sum of a's halves and then the sum of b's.
HORUS_VAES_INLINE Vec fold_halves(Vec a, Vec b) {
  return _mm256_unpacklo_epi64(a, b) ^ _mm256_unpackhi_epi64(a, b);
}

// The first counter block, less its counter.
HORUS_VAES_INLINE Vec nonces(const BlockJob& low, const BlockJob& high) {
  return load_lanes(low.iv.data(), high.iv.data());
}

// A counter below 256 for each lane, where a counter block has it.
HORUS_VAES_INLINE Vec counters(uint64_t low, uint64_t high) {
  return Vec{0, static_cast<long long>(low << 56), 0, static_cast<long long>(high << 56)};
}

HORUS_VAES_INLINE void set_up(const uint8_t* keys, std::span<const BlockJob> jobs,
                              PairSetup& pair) {
  const size_t high = jobs.size() > 1 ? 1 : 0;
  std::array<Vec, 2> blocks{Vec{}, nonces(jobs[0], jobs[high]) ^ counters(1, 1)};
  expand(keys, keys + high * kKeyBytes, blocks, KeepBothLanes{pair.keys});
  pair.tag_mask = blocks[1];
  const auto power = pair.powers.rbegin();  // power[n - 1] is H^n
  power[0] = times_x(reverse_bytes(blocks[0]), kOverflow);
  HORUS_UNROLL
  for (ptrdiff_t n = 2; n <= ptrdiff_t{2 * kWidth}; ++n) {
    power[n - 1] = n % 2 == 0 ? square(power[n / 2 - 1]) : multiply(power[n / 2 - 1], power[n / 2]);
  }
}

HORUS_VAES_INLINE void gather(const PairSetup& pair, size_t lane, HashKey& key) {
  const auto* powers = reinterpret_cast<const AesBlock*>(pair.powers.data()) + lane;
  HORUS_UNROLL
  for (size_t i = 0; i < kWidth; ++i)
    key.powers[i] = load_lanes(&powers[4 * i], &powers[4 * i + 2]);
  HORUS_UNROLL
  for (size_t i = 0; i < kWidth / 2; ++i) {
    key.folded[i] = fold_halves(key.powers[2 * i], key.powers[2 * i + 1]);
  }
}

// The running hash. It takes 256 bytes in kParts parts, so that AES rounds can go between them.
class Hash {
 public:
  static constexpr size_t kParts = kWidth / 2 + 1;

  HORUS_VAES_INLINE Hash(const HashKey& key, const AesBlock& associated) : key_(key) {
    value_ = join_low_lanes(times_h(reverse_bytes(broadcast(associated.data()))), Vec{});
  }

  // The first bytes go last, as only they wait for the value so far.
  HORUS_VAES_INLINE void absorb(const uint8_t* bytes, size_t part) {
    if (part == 0) sum_.low = sum_.middle = sum_.high = Vec{};
    if (part + 1 < kParts) {
      add_products(bytes, kParts - 2 - part);
      return;
    }
    const Vec lanes = reduce({sum_.low, sum_.middle ^ sum_.low ^ sum_.high, sum_.high});
    value_ =
        _mm256_zextsi128_si256(_mm256_castsi256_si128(lanes) ^ _mm256_extracti128_si256(lanes, 1));
  }

  // In the low lane.
  [[nodiscard]] HORUS_VAES_INLINE Vec finish() const {
    return reverse_bytes(times_h(value_ ^ Vec{kBlockBytes * 8, kGcmAssociatedBytes * 8, 0, 0}));
  }

 private:
  [[nodiscard]] HORUS_VAES_INLINE Vec times_h(Vec value) const {
    return multiply(value, broadcast_lane(key_.powers.back(), 1));
  }

  HORUS_VAES_INLINE void add_products(const uint8_t* bytes, size_t pair) {
    Vec a = reverse_bytes(load(bytes + 2 * pair * sizeof(Vec)));
    const Vec b = reverse_bytes(load(bytes + (2 * pair + 1) * sizeof(Vec)));
    if (pair == 0) a ^= value_;
    const Vec a_power = key_.powers[2 * pair];
    const Vec b_power = key_.powers[2 * pair + 1];
    const Vec folded = fold_halves(a, b);
    sum_.low ^=
        _mm256_clmulepi64_epi128(a, a_power, 0x00) ^ _mm256_clmulepi64_epi128(b, b_power, 0x00);
    sum_.high ^=
        _mm256_clmulepi64_epi128(a, a_power, 0x11) ^ _mm256_clmulepi64_epi128(b, b_power, 0x11);
    sum_.middle ^= _mm256_clmulepi64_epi128(folded, key_.folded[pair], 0x00) ^
                   _mm256_clmulepi64_epi128(folded, key_.folded[pair], 0x11);
    asm volatile("" : "+x"(sum_.low), "+x"(sum_.middle), "+x"(sum_.high));
  }

  const HashKey& key_;
  Vec value_;  // the high lane is zero
  Product sum_{Vec{}, Vec{}, Vec{}};
};

// One block's counter mode, sixteen AES blocks at a time.
class Stream {
 public:
  HORUS_VAES_INLINE Stream(const Schedule& keys, size_t lane, const BlockJob& job)
      : keys_(keys), lane_(lane), job_(job) {}

  // Data starts at counter 2, so a step has the counters 16 n + 2 to 16 n + 17.
  HORUS_VAES_INLINE void start(size_t at, Batch& blocks) const {
    const Vec whitened = nonces(job_, job_) ^ key(0);
    const Vec base = whitened ^ counter(at / sizeof(AesBlock));
    HORUS_UNROLL
    for (size_t i = 0; i + 1 < kWidth; ++i) blocks[i] = base ^ counters(2 * i + 2, 2 * i + 3);
    blocks.back() = whitened ^ counter((at + kStepBytes) / sizeof(AesBlock)) ^ counters(0, 1);
  }

  HORUS_VAES_INLINE void finish(size_t at, const Batch& blocks) const {
    const Vec last_key = key(kRounds);
    const uint8_t* in = job_.in + at;
    uint8_t* out = job_.out + at;
    HORUS_UNROLL
    for (size_t i = 0; i < kWidth; ++i) {
      const Vec data = load(in + i * sizeof(Vec));
      store(out + i * sizeof(Vec), _mm256_aesenclast_epi128(blocks[i], last_key ^ data));
    }
  }

  [[nodiscard]] HORUS_VAES_INLINE Vec key(size_t round) const {
    return broadcast_lane(keys_[round], lane_);
  }

 private:
  static HORUS_VAES_INLINE Vec counter(uint64_t value) {
    const auto bytes = static_cast<long long>(__builtin_bswap64(value));
    return Vec{0, bytes, 0, bytes};
  }

  const Schedule& keys_;
  size_t lane_;
  const BlockJob& job_;
};

// Encrypts or decrypts 256 bytes, and meanwhile hashes the 256 at `ciphertext`.
template <bool kHashes>
HORUS_VAES_INLINE void step(const Stream& stream, size_t at, Hash& hash,
                            const uint8_t* ciphertext) {
  Batch blocks;
  stream.start(at, blocks);
  HORUS_UNROLL
  for (size_t round = 1; round < kRounds; ++round) {
    middle_round<Direction::encrypt>(blocks, stream.key(round));
    if (kHashes && round % 2 == 1 && round / 2 < Hash::kParts) hash.absorb(ciphertext, round / 2);
  }
  stream.finish(at, blocks);
  reload_from_memory();
}

// Returns the tag in the low lane. Encryption hashes one step behind; decryption hashes each step's
// input before it is overwritten.
template <Direction kDirection>
HORUS_VAES_INLINE Vec crypt(const PairSetup& pair, size_t lane, const BlockJob& job, HashKey& key) {
  gather(pair, lane, key);
  reload_from_memory();
  const Stream stream(pair.keys, lane, job);
  Hash hash(key, job.associated);
  if (kDirection == Direction::decrypt) {
    for (size_t at = 0; at < kBlockBytes; at += kStepBytes) {
      step<true>(stream, at, hash, job.in + at);
    }
  } else {
    step<false>(stream, 0, hash, nullptr);
    for (size_t at = kStepBytes; at < kBlockBytes; at += kStepBytes) {
      step<true>(stream, at, hash, job.out + at - kStepBytes);
    }
    HORUS_UNROLL
    for (size_t part = 0; part < Hash::kParts; ++part) {
      hash.absorb(job.out + kBlockBytes - kStepBytes, part);
    }
  }
  return hash.finish() ^ broadcast_lane(pair.tag_mask, lane);
}

// Jobs must come in order, as the first of each group sets up the keys of the rest.
template <Direction kDirection>
HORUS_VAES_INLINE Vec run(const uint8_t* keys, std::span<const BlockJob> jobs, size_t index,
                          uint8_t* scratch) {
  auto& [hash_key, pairs] = *reinterpret_cast<Scratch*>(scratch);
  const size_t place = index % kGroupBlocks;
  for (size_t i = 0; place == 0 && i < kGroupBlocks && index + i < jobs.size(); i += 2) {
    set_up(keys + (index + i) * kKeyBytes, jobs.subspan(index + i), pairs[i / 2]);
  }
  return crypt<kDirection>(pairs[place / 2], place % 2, jobs[index], hash_key);
}

}  // namespace

HORUS_VAES void gcm_seal(const uint8_t* keys, std::span<BlockJob> jobs, uint8_t* scratch) {
  for (size_t i = 0; i < jobs.size(); ++i) {
    store_low_lane(jobs[i].tag.data(), run<Direction::encrypt>(keys, jobs, i, scratch));
  }
}

HORUS_VAES size_t gcm_open(const uint8_t* keys, std::span<const BlockJob> jobs, uint8_t* scratch) {
  for (size_t i = 0; i < jobs.size(); ++i) {
    const __m128i difference = _mm256_castsi256_si128(
        run<Direction::decrypt>(keys, jobs, i, scratch) ^ broadcast(jobs[i].tag.data()));
    if (_mm_testz_si128(difference, difference) == 0) return i;
  }
  return jobs.size();
}

}  // namespace horus::vaes

#endif
