#include "common/crypto/vaes.h"

#if defined(__x86_64__)

// GHASH is computed as POLYVAL of the byte-reversed blocks, with the hash key times x (RFC 8452,
// appendix A). One lane hashes the even blocks and the other the odd ones, both with G = H^2. In
// each, eight blocks are multiplied by G^8 down to G, summed, and reduced once.
namespace horus::vaes {
namespace {

constexpr size_t kKeyBytes = 32;
constexpr auto kTopTerms = static_cast<long long>(0xc200000000000000);
constexpr Vec kOverflow{1, kTopTerms, 1, kTopTerms};  // x^128 = x^127 + x^126 + x^121 + 1

using Schedule = std::array<Vec, kRounds + 1>;

// Two blocks, one in each lane.
struct PairSetup {
  Schedule keys;  // the nonce is folded into the first
  Vec tag_mask;
  Vec hash_key;                        // H
  Batch powers;                        // in the order of the data: G^8 first
  std::array<Vec, kWidth / 2> folded;  // fold_halves() of each two of `powers`
};

using Scratch = std::array<PairSetup, kGroupBlocks / 2>;
static_assert(sizeof(Scratch) == gcm_scratch_bytes(kGroupBlocks));

struct KeepBothLanes {
  Schedule& schedule;

  HORUS_VAES_INLINE void operator()(size_t round, Vec key) const { schedule[round] = key; }
};

// One block's lane of an array in a PairSetup. It gives each element in both lanes.
class Lane {
 public:
  HORUS_VAES_INLINE Lane(const Vec* array, size_t lane)
      : first_(reinterpret_cast<const AesBlock*>(array) + lane) {
    asm("" : "+r"(first_));  // or each element gets a register for its address
  }

  HORUS_VAES_INLINE Vec operator[](size_t i) const { return broadcast(first_ + 2 * i); }

 private:
  const AesBlock* first_;
};

// The 256-bit product low + middle * x^64 + high * x^128, in each lane.
struct Product {
  Vec low;
  Vec middle;
  Vec high;
};

HORUS_VAES_INLINE Vec times_x(Vec value) {
  const Vec top_bit = _mm256_srai_epi32(_mm256_shuffle_epi32(value, 0xff), 31);
  const Vec carry = _mm256_bslli_epi128(_mm256_srli_epi64(value, 63), 8);
  return _mm256_slli_epi64(value, 1) ^ carry ^ (top_bit & kOverflow);
}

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
  return _mm256_blend_epi32(a, b, 0xcc) ^ _mm256_alignr_epi8(b, a, 8);
}

// A counter for each lane, where a counter block has it.
HORUS_VAES_INLINE Vec counters(uint64_t low, uint64_t high) {
  return Vec{0, static_cast<long long>(__builtin_bswap64(low)), 0,
             static_cast<long long>(__builtin_bswap64(high))};
}

// 0, 16, 32 and so on, as counter blocks with no nonce.
constexpr auto kStepCounters = [] {
  std::array<AesBlock, kBlockBytes / kStepBytes + 1> blocks{};
  for (size_t i = 0; i < blocks.size(); ++i) {
    blocks[i][14] = 16 * i / 256;
    blocks[i][15] = 16 * i % 256;
  }
  return blocks;
}();

HORUS_VAES_INLINE void set_up(const uint8_t* keys, std::span<const BlockJob> jobs,
                              PairSetup& pair) {
  const size_t high = jobs.size() > 1 ? 1 : 0;
  const Vec nonces = load_lanes(jobs[0].iv.data(), jobs[high].iv.data());
  std::array<Vec, 2> blocks{Vec{}, nonces ^ counters(1, 1)};
  expand_pair(keys, keys + high * kKeyBytes, blocks, KeepBothLanes{pair.keys});
  pair.keys[0] ^= nonces;
  pair.tag_mask = blocks[1];
  pair.hash_key = times_x(reverse_bytes(blocks[0]));
  const auto power = pair.powers.rbegin();  // power[n - 1] is G^n
  power[0] = square(pair.hash_key);
  HORUS_UNROLL
  for (ptrdiff_t n = 2; n <= ptrdiff_t{kWidth}; ++n) {
    power[n - 1] = n % 2 == 0 ? square(power[n / 2 - 1]) : multiply(power[n / 2 - 1], power[n / 2]);
  }
  HORUS_UNROLL
  for (size_t i = 0; i < kWidth / 2; ++i) {
    pair.folded[i] = fold_halves(pair.powers[2 * i], pair.powers[2 * i + 1]);
  }
}

// The running hash. It takes 256 bytes in kParts parts of two multiplications, one for each AES
// round: three parts for every two vectors, and the reduction.
class Hash {
 public:
  static constexpr size_t kParts = 3 * kWidth / 2 + 1;

  HORUS_VAES_INLINE Hash(const PairSetup& pair, size_t lane, const AesBlock& associated)
      : hash_key_(&pair.hash_key, lane),
        powers_(pair.powers.data(), lane),
        folded_(pair.folded.data(), lane) {
    value_ = join_low_lanes(times_h(reverse_bytes(broadcast(associated.data()))), Vec{});
  }

  HORUS_VAES_INLINE void absorb(const uint8_t* bytes, size_t part) {
    if (part + 1 == kParts) {
      value_ = reduce({sum_.low, sum_.middle ^ sum_.low ^ sum_.high, sum_.high});
    } else if (part % 3 == 2) {
      const Vec folded = fold_halves(data_[0], data_[1]);
      const Vec key = folded_[part / 3];
      add(sum_.middle, _mm256_clmulepi64_epi128(folded, key, 0x00), part == 2);
      add(sum_.middle, _mm256_clmulepi64_epi128(folded, key, 0x11), false);
    } else {
      const size_t i = part - part / 3;  // the vector
      Vec& data = data_[i % 2];
      data = reverse_bytes(load(bytes + i * sizeof(Vec)));
      if (i == 0) data ^= value_;
      const Vec key = powers_[i];
      add(sum_.low, _mm256_clmulepi64_epi128(data, key, 0x00), i == 0);
      add(sum_.high, _mm256_clmulepi64_epi128(data, key, 0x11), i == 0);
    }
  }

  // In the low lane. The even blocks still lack one factor H, as do the lengths.
  [[nodiscard]] HORUS_VAES_INLINE Vec finish() const {
    const Vec even = times_h(value_ ^ Vec{kBlockBytes * 8, kGcmAssociatedBytes * 8, 0, 0});
    return reverse_bytes(even ^ join_high_lanes(value_, value_));
  }

 private:
  [[nodiscard]] HORUS_VAES_INLINE Vec times_h(Vec value) const {
    return multiply(value, hash_key_[0]);
  }

  static HORUS_VAES_INLINE void add(Vec& sum, Vec term, bool first) {
    sum = first ? term : sum ^ term;
    finish_here(sum);
  }

  Lane hash_key_;
  Lane powers_;
  Lane folded_;
  Vec value_;  // of the even blocks so far, and of the odd ones
  std::array<Vec, 2> data_{};
  Product sum_{Vec{}, Vec{}, Vec{}};
};

// One block's counter mode, sixteen AES blocks at a time.
class Stream {
 public:
  HORUS_VAES_INLINE Stream(const Schedule& keys, size_t lane, const BlockJob& job)
      : keys_(keys.data(), lane), in_(job.in), out_(job.out) {}

  // Data starts at counter 2, so a step has the counters 16 n + 2 to 16 n + 17.
  HORUS_VAES_INLINE void start(size_t at, Batch& blocks) const {
    const AesBlock* first = &kStepCounters[at / kStepBytes];
    const Vec base = key(0) ^ broadcast(first);
    HORUS_UNROLL
    for (size_t i = 0; i + 1 < kWidth; ++i) blocks[i] = base ^ counters(2 * i + 2, 2 * i + 3);
    blocks.back() = key(0) ^ broadcast(first + 1) ^ counters(0, 1);
  }

  HORUS_VAES_INLINE void finish(size_t at, const Batch& blocks) const {
    const Vec last_key = key(kRounds);
    const uint8_t* in = in_ + at;
    uint8_t* out = out_ + at;
    HORUS_UNROLL
    for (size_t i = 0; i < kWidth; ++i) {
      const Vec data = load(in + i * sizeof(Vec));
      store(out + i * sizeof(Vec), _mm256_aesenclast_epi128(blocks[i], last_key ^ data));
    }
  }

  [[nodiscard]] HORUS_VAES_INLINE Vec key(size_t round) const { return keys_[round]; }

 private:
  Lane keys_;
  const uint8_t* in_;
  uint8_t* out_;
};

// Encrypts or decrypts 256 bytes, and meanwhile hashes the 256 at `ciphertext`.
template <bool kHashes>
HORUS_VAES_INLINE void step(const Stream& stream, size_t at, Hash& hash,
                            const uint8_t* ciphertext) {
  static_assert(Hash::kParts == kRounds - 1);
  Batch blocks;
  stream.start(at, blocks);
  HORUS_UNROLL
  for (size_t round = 1; round < kRounds; ++round) {
    if (kHashes) hash.absorb(ciphertext, round - 1);
    middle_round<Direction::encrypt>(blocks, stream.key(round));
    reload_from_memory();
  }
  stream.finish(at, blocks);
  reload_from_memory();
}

// Returns the tag in the low lane. Encryption hashes one step behind; decryption hashes each step's
// input before it is overwritten.
template <Direction kDirection>
HORUS_VAES_INLINE Vec crypt(const PairSetup& pair, size_t lane, const BlockJob& job) {
  reload_from_memory();
  const Stream stream(pair.keys, lane, job);
  Hash hash(pair, lane, job.associated);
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
  return hash.finish() ^ Lane(&pair.tag_mask, lane)[0];
}

// Jobs must come in order, as the first of each group sets up the keys of the rest.
template <Direction kDirection>
HORUS_VAES_INLINE Vec run(const uint8_t* keys, std::span<const BlockJob> jobs, size_t index,
                          uint8_t* scratch) {
  auto& pairs = *reinterpret_cast<Scratch*>(scratch);
  const size_t place = index % kGroupBlocks;
  for (size_t i = 0; place == 0 && i < kGroupBlocks && index + i < jobs.size(); i += 2) {
    set_up(keys + (index + i) * kKeyBytes, jobs.subspan(index + i), pairs[i / 2]);
  }
  return crypt<kDirection>(pairs[place / 2], place % 2, jobs[index]);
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
