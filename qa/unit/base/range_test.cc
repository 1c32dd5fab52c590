#include "common/base/range.h"

#include <gtest/gtest.h>

#include <bitset>
#include <random>

namespace horus {
namespace {

constexpr uint64_t kBlocks = 96;
using Model = std::bitset<kBlocks>;

struct Sample {
  Coverage coverage;
  Model model;
};

Range random_range(std::mt19937_64& random) {
  const uint64_t start = random() % kBlocks;
  return {start * kBlockBytes, (start + 1 + random() % (kBlocks - start)) * kBlockBytes};
}

// `period` is in blocks; 0 gives each stride its own.
Sample random_sample(std::mt19937_64& random, uint64_t period) {
  Sample sample;
  for (uint64_t parts = random() % 4; parts > 0; --parts) {
    const Range range = random_range(random);
    const uint64_t every = period != 0 ? period : 1 + random() % 9;
    const uint64_t chunk = 1 + random() % every;
    sample.coverage.add(Stride{range, chunk * kBlockBytes, every * kBlockBytes});
    for (uint64_t i = 0; i < range.size() / kBlockBytes; ++i) {
      if (i % every < chunk) sample.model.set(range.start / kBlockBytes + i);
    }
  }
  return sample;
}

Model model_of(Range range) {
  Model model;
  for (uint64_t at = range.start; at < range.end; at += kBlockBytes) model.set(at / kBlockBytes);
  return model;
}

TEST(Coverage, AgreesWithASetOfBlocks) {
  for (uint64_t seed = 0; seed < 2000; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937_64 random(seed);
    const Sample sample = random_sample(random, 0);
    const Range probe = random_range(random);
    const Model asked = model_of(probe);
    ASSERT_EQ(sample.coverage.contains(probe), (sample.model & asked) == asked);
    ASSERT_EQ(sample.coverage.overlaps(probe), (sample.model & asked).any());
    Model walked;
    Range rest = probe;
    while (const auto piece = sample.coverage.first_in(rest)) {
      walked |= model_of(*piece);
      rest.start = piece->end;
    }
    ASSERT_EQ(walked, sample.model & asked);
    ASSERT_EQ(Coverage::decode(sample.coverage.encode()), sample.coverage);
  }
}

TEST(Coverage, ComparisonsErrOnlyOnTheSafeSide) {
  for (uint64_t seed = 0; seed < 4000; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937_64 random(seed);
    const uint64_t period = seed % 2 * 8;
    const Sample a = random_sample(random, period);
    const Sample b = random_sample(random, period);
    ASSERT_TRUE(a.coverage.overlaps(b.coverage) || (a.model & b.model).none());
    ASSERT_TRUE(!a.coverage.contains(b.coverage) || (a.model & b.model) == b.model);
    ASSERT_TRUE(a.coverage.contains(a.coverage));
  }
}

TEST(Coverage, RanksOfOnePolicyDoNotOverlap) {
  const auto rank = [](uint64_t r) {
    Coverage share;
    share.add(Stride{{r * kMiB, kMaxImageBytes}, kMiB, 16 * kMiB});
    return share;
  };
  for (uint64_t r = 0; r < 16; ++r) EXPECT_EQ(rank(3).overlaps(rank(r)), r == 3) << r;
}

TEST(Coverage, HasOneSpelling) {
  for (const char* text : {"", ",", "0..0", "0..1", "00..4096", "0..4096,4096..8192", "0..4096,",
                           "8192..12288,0..4096", "0..8192/4096/4096", "0..8192/0/4096",
                           "0..8192/4096", "0..2305843009213693952"}) {
    EXPECT_FALSE(Coverage::decode(text).has_value()) << text;
  }
}

}  // namespace
}  // namespace horus
