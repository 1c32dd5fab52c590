#include "common/base/units.h"

#include <gtest/gtest.h>

namespace horus {
namespace {

TEST(Units, SizesAreSpeltAsPeopleTypeThem) {
  for (const char* text : {"4M", "4m", "4MiB", "4 MiB", "4mb", "4096K", "4194304B", " 4Mi "}) {
    EXPECT_EQ(*parse_size(text), 4 * kMiB) << text;
  }
  EXPECT_EQ(*parse_size("1.5G"), 1536 * kMiB);
  EXPECT_EQ(*parse_size("0"), 0);
  EXPECT_EQ(*parse_size("4096", BareNumber::bytes), 4096);
}

TEST(Units, DoubtfulSizesAreRefused) {
  for (const char* text : {"", "4096", "-4K", "4X", "K", "0.3K", "2E", "99999999999999999999K"}) {
    EXPECT_FALSE(parse_size(text).ok()) << text;
  }
}

TEST(Units, RangesAreWholeBlocks) {
  EXPECT_EQ(*parse_range("0..256M"), (Range{0, 256 * kMiB}));
  EXPECT_EQ(*parse_range(format_range({kGiB, kMaxImageBytes})), (Range{kGiB, kMaxImageBytes}));
  for (const char* text : {"1M", "1M..1M", "2M..1M", "1K..8K", "0..4096"}) {
    EXPECT_FALSE(parse_range(text).ok()) << text;
  }
}

TEST(Units, DurationsNeedAUnit) {
  EXPECT_EQ(*parse_duration("1h30m"), 5400);
  for (const char* text : {"", "10", "h", "1h30", "101y", "18446744073709551615d"}) {
    EXPECT_FALSE(parse_duration(text).ok()) << text;
  }
}

TEST(Units, TimesAreUtc) { EXPECT_EQ(format_time(86400 + 61), "1970-01-02T00:01:01Z"); }

}  // namespace
}  // namespace horus
