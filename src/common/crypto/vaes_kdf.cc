#include "common/crypto/vaes.h"

#if defined(__x86_64__)

// SP 800-108 over CMAC. The CMAC of one whole block M is AES(M xor K1), so a prepared key is the 15
// round keys, with K1 folded into the first.
namespace horus::vaes {
namespace {

static_assert((kRounds + 1) * sizeof(AesBlock) <= kPreparedKeyBytes);

// The CMAC inputs in order, two at a time: half of a 64-byte key, or all of a 32-byte one.
class Inputs {
 public:
  HORUS_VAES_INLINE Inputs(KdfLabel label, uint64_t first_index) {
    const auto tail = static_cast<long long>(label.tail(first_index));
    next_ = Vec{tail, static_cast<long long>(label.head(1)), tail,
                static_cast<long long>(label.head(2))};
    constexpr long long kTwoCounts = 2LL << 32;
    const Vec next_index{1, 0, 1, 0};
    step_ = label.key_bytes == sizeof(Vec) ? next_index : Vec{0, kTwoCounts, 0, kTwoCounts};
    two_steps_ = label.key_bytes == sizeof(Vec) ? next_index + next_index : next_index;
  }

  HORUS_VAES_INLINE Vec take() {
    const Vec input = reverse_bytes(next_);
    next_ += step_;
    step_ = two_steps_ - step_;
    return input;
  }

 private:
  Vec next_;  // byte-reversed, so that its fields can be added to
  Vec step_;
  Vec two_steps_;
};

template <size_t kCount>
HORUS_VAES_INLINE void cmac(const uint8_t* prepared, std::array<Vec, kCount>& blocks) {
  HORUS_UNROLL
  for (Vec& block : blocks) block ^= broadcast(prepared);
  HORUS_UNROLL
  for (size_t round = 1; round < kRounds; ++round) {
    middle_round<Direction::encrypt>(blocks, broadcast(prepared + round * sizeof(AesBlock)));
  }
  const Vec last_key = broadcast(prepared + kRounds * sizeof(AesBlock));
  HORUS_UNROLL
  for (Vec& block : blocks) block = _mm256_aesenclast_epi128(block, last_key);
}

// Makes `kCount` vectors at a time while they fit, and returns the part of `keys` that is left.
template <size_t kCount>
HORUS_VAES_INLINE MutableBytes derive_by(const uint8_t* prepared, Inputs& inputs,
                                         MutableBytes keys) {
  for (; keys.size() >= kCount * sizeof(Vec); keys = keys.subspan(kCount * sizeof(Vec))) {
    std::array<Vec, kCount> blocks;
    HORUS_UNROLL
    for (Vec& block : blocks) block = inputs.take();
    cmac(prepared, blocks);
    HORUS_UNROLL
    for (size_t i = 0; i < kCount; ++i) store(&keys[i * sizeof(Vec)], blocks[i]);
  }
  return keys;
}

// The key is in the low lanes. K1 is AES(0), as a big-endian polynomial, times x: each byte is
// doubled and takes the top bit of the next, and the last takes 0x87 for that of the first.
HORUS_VAES_INLINE void prepare_halves(Vec first_half, Vec second_half, uint8_t* prepared) {
  std::array<Vec, 1> zero{};
  expand(first_half, second_half, zero, KeepLowLane{reinterpret_cast<AesBlock*>(prepared)});
  constexpr Vec kCarries{0x0101010101010101, static_cast<long long>(0x8701010101010101), 0, 0};
  const Vec top_bits = _mm256_cmpgt_epi8(Vec{}, zero[0]);
  const Vec carries = _mm256_alignr_epi8(top_bits, top_bits, 1) & kCarries;
  store_low_lane(prepared, first_half ^ _mm256_add_epi8(zero[0], zero[0]) ^ carries);
}

}  // namespace

HORUS_VAES void prepare(const uint8_t* key, uint8_t* prepared) {
  prepare_halves(broadcast(key), broadcast(key + sizeof(AesBlock)), prepared);
}

HORUS_VAES void prepare_child(const uint8_t* parent, KdfLabel label, uint64_t index,
                              uint8_t* prepared) {
  const Vec inputs = Inputs(label, index).take();
  std::array<Vec, 2> halves{inputs, join_high_lanes(inputs, inputs)};
  cmac(parent, halves);
  prepare_halves(halves[0], halves[1], prepared);
}

HORUS_VAES void derive(const uint8_t* prepared, KdfLabel label, uint64_t first_index,
                       MutableBytes keys) {
  Inputs inputs(label, first_index);
  derive_by<1>(prepared, inputs, derive_by<kWidth>(prepared, inputs, keys));
}

}  // namespace horus::vaes

#endif
