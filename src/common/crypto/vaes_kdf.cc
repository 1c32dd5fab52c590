#include "common/crypto/vaes.h"

#if defined(__x86_64__)

// SP 800-108 over CMAC. The CMAC of one whole block M is AES(M xor K1), so a prepared key is the 15
// round keys, with K1 folded into the first.
namespace horus::vaes {
namespace {

static_assert((kRounds + 1) * sizeof(AesBlock) <= kPreparedKeyBytes);

struct KeepLowLane {
  uint8_t* round_keys;

  HORUS_VAES_INLINE void operator()(size_t round, Vec key) const {
    store_low_lane(round_keys + round * sizeof(AesBlock), key);
  }
};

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

// Makes `kCount` vectors at a time while they fit, and returns the part of `keys` that is left.
template <size_t kCount>
HORUS_VAES_INLINE MutableBytes derive_by(const uint8_t* prepared, Inputs& inputs,
                                         MutableBytes keys) {
  for (; keys.size() >= kCount * sizeof(Vec); keys = keys.subspan(kCount * sizeof(Vec))) {
    std::array<Vec, kCount> blocks;
    HORUS_UNROLL
    for (Vec& block : blocks) block = inputs.take() ^ broadcast(prepared);
    HORUS_UNROLL
    for (size_t round = 1; round < kRounds; ++round) {
      middle_round<Direction::encrypt>(blocks, broadcast(prepared + round * sizeof(AesBlock)));
    }
    const Vec last_key = broadcast(prepared + kRounds * sizeof(AesBlock));
    HORUS_UNROLL
    for (size_t i = 0; i < kCount; ++i) {
      store(&keys[i * sizeof(Vec)], _mm256_aesenclast_epi128(blocks[i], last_key));
    }
  }
  return keys;
}

}  // namespace

HORUS_VAES void prepare(const uint8_t* key, uint8_t* prepared) {
  std::array<Vec, 1> zero{};
  expand(key, key, zero, KeepLowLane{prepared});
  const Vec subkey = reverse_bytes(times_x(reverse_bytes(zero[0]), Vec{0x87, 0, 0x87, 0}));
  store_low_lane(prepared, broadcast(key) ^ subkey);
}

HORUS_VAES void derive(const uint8_t* prepared, KdfLabel label, uint64_t first_index,
                       MutableBytes keys) {
  Inputs inputs(label, first_index);
  derive_by<1>(prepared, inputs, derive_by<kWidth>(prepared, inputs, keys));
}

}  // namespace horus::vaes

#endif
