#include "librbd-horus/writers/sweep.h"

#include <gtest/gtest.h>

#include <cerrno>

#include "librbd-horus/writers/sweep_plan.h"

namespace horus {
namespace {

constexpr uint64_t kTiB = 1024 * kGiB;

class FakeImage final : public SweepTarget, public Clock {
 public:
  Millis now() override { return time; }
  void sleep(Millis duration) override { time += duration; }

  Status allocated(Range range, const std::function<Status(Range)>& visit) override {
    asked_bytes += range.size();
    for (const Range extent : data.ranges()) {
      if (extent.overlaps(range)) HORUS_TRY(visit(extent.clip(range)));
    }
    return {};
  }

  void rewrite(Range range, Done done) override {
    read.add(range);
    RangeSet moved(range);
    moved.keep_within(data);
    int64_t bytes = 0;
    for (const Range run : moved.ranges()) bytes += static_cast<int64_t>(run.size());
    done(range.overlaps(failing) ? -failure : bytes);
  }

  Status flush() override {
    if (std::exchange(flush_fails, false)) return os_failure(EIO, "cannot flush");
    return {};
  }

  Result<SweepOutcome> sweep(const Coverage& coverage, uint64_t image_bytes, uint64_t rate = 0) {
    const auto checkpoint = [this](uint64_t offset) -> Status {
      checkpoints.push_back(offset);
      return {};
    };
    return run_sweep(*this, *this, coverage, image_bytes, {rate, {}, checkpoint});
  }

  RangeSet data;
  Range failing;
  int failure = 0;
  bool flush_fails = false;

  Millis time{0};
  RangeSet read;
  uint64_t asked_bytes = 0;
  std::vector<uint64_t> checkpoints;
};

TEST(Sweep, ReadsOnlyWhatIsAllocated) {
  FakeImage image;
  image.data.add({kGiB, kGiB + 8 * kMiB});
  image.data.add({9 * kTiB, 9 * kTiB + kMiB});
  EXPECT_EQ(image.sweep(Coverage(kWholeImage), 10 * kTiB)->rewritten_bytes, 9 * kMiB);
  EXPECT_EQ(image.read, image.data);
}

TEST(Sweep, ASmallRangeCostsTheSameInAnyImage) {
  FakeImage image;
  image.data.add({0, 10 * kTiB});
  Coverage coverage({kGiB, kGiB + 64 * kMiB});
  coverage.add(Range{5 * kTiB, 5 * kTiB + kMiB});
  EXPECT_EQ(image.sweep(coverage, 10 * kTiB)->rewritten_bytes, 65 * kMiB);
  EXPECT_EQ(image.asked_bytes, 0);
}

TEST(Sweep, KeepsToTheChunksOfOneRankAndTakesInARaggedEnd) {
  FakeImage image;
  Coverage coverage;
  coverage.add(Stride{{kMiB, kMaxImageBytes}, kMiB, 4 * kMiB});
  ASSERT_TRUE(image.sweep(coverage, 5 * kMiB + 1));
  const std::vector<Range> expected{{kMiB, 2 * kMiB}, {5 * kMiB, 5 * kMiB + kBlockBytes}};
  EXPECT_EQ(image.read.ranges(), expected);
}

TEST(Sweep, APlanStaysSmallAndMissesNothing) {
  FakeImage image;
  for (uint64_t count = 1; count < 1000; ++count) {
    image.data.add({count * count * kMiB, count * count * kMiB + kBlockBytes});
  }
  const RangeSet plan = *plan_sweep(image, Coverage(kWholeImage), kTiB, 100);
  EXPECT_LE(plan.ranges().size(), 100);
  EXPECT_TRUE(plan.contains(image.data));
}

TEST(Sweep, HoldsItsRateAndSavesItsPlaceAsItGoes) {
  FakeImage image;
  image.data.add({0, 100 * kMiB});
  ASSERT_TRUE(image.sweep(Coverage(kWholeImage), 200 * kMiB, kMiB));
  EXPECT_NEAR(static_cast<double>(image.time.count()), 100'000, 200);
  EXPECT_EQ(image.checkpoints.size(), 5);
  EXPECT_TRUE(std::ranges::is_sorted(image.checkpoints));
}

TEST(Sweep, APieceThatAShrinkCutIsNotDone) {
  FakeImage image;
  image.failing = {9 * kMiB, 9 * kMiB + kBlockBytes};
  image.failure = EINVAL;
  EXPECT_EQ(image.sweep(Coverage(kWholeImage), 100 * kMiB).error().kind, ErrorKind::busy);
  EXPECT_EQ(image.checkpoints, std::vector{8 * kMiB});
}

TEST(Sweep, GoesOnPastDamageButNeverCallsItDone) {
  FakeImage image;
  image.failing = {9 * kMiB, 9 * kMiB + kBlockBytes};
  image.failure = EILSEQ;
  EXPECT_EQ(image.sweep(Coverage(kWholeImage), 100 * kMiB)->damaged,
            RangeSet({8 * kMiB, 12 * kMiB}));
  EXPECT_EQ(image.read, RangeSet({0, 100 * kMiB}));
  EXPECT_EQ(image.checkpoints, std::vector{8 * kMiB});
}

TEST(Sweep, AFailureSavesThePlaceBeforeIt) {
  FakeImage image;
  image.failing = {9 * kMiB, 10 * kMiB};
  image.failure = ENOSPC;
  EXPECT_EQ(image.sweep(Coverage(kWholeImage), 100 * kMiB).error().os_error, ENOSPC);
  EXPECT_EQ(image.checkpoints, std::vector{8 * kMiB});
}

TEST(Sweep, NothingIsSavedOnceAFlushHasFailed) {
  FakeImage image;
  image.data.add({0, 100 * kMiB});
  image.flush_fails = true;
  EXPECT_FALSE(image.sweep(Coverage(kWholeImage), 100 * kMiB, kMiB));
  EXPECT_TRUE(image.checkpoints.empty());
}

TEST(Sweep, WhatIsLeftOfAStrideKeepsItsPhase) {
  Coverage coverage({0, kMiB});
  coverage.add(Stride{{kMiB, 100 * kMiB}, kMiB, 4 * kMiB});
  Coverage expected;
  expected.add(Stride{{9 * kMiB, 100 * kMiB}, kMiB, 4 * kMiB});
  EXPECT_EQ(coverage_from(coverage, 11 * kMiB), expected);
  EXPECT_TRUE(coverage.contains(expected));
  EXPECT_TRUE(coverage_from(coverage, kMaxImageBytes).empty());
}

}  // namespace
}  // namespace horus
