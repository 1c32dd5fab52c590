#include "common/header/policy.h"

#include <gtest/gtest.h>

#include "common/header/client_names.h"

namespace horus {
namespace {

constexpr UnixSeconds kNow = 1000;

Grant grant(std::string client, std::string_view range, std::optional<UnixSeconds> expires = {}) {
  return {
      .client = std::move(client), .coverage = Coverage(*parse_range(range)), .expires = expires};
}

Grant ranks(uint64_t count) {
  return {.client = "rank-{}", .coverage = Coverage(kWholeImage), .ranks = count, .chunk = kMiB};
}

Policy policy_of(std::vector<Grant> grants) {
  Policy policy;
  EXPECT_TRUE(policy.add(std::move(grants)).ok());
  return *Policy::decode(policy.encode());
}

std::string share(const Policy& policy, std::string name, UnixSeconds now = kNow) {
  const auto permit = policy.permit({.name = std::move(name)}, now);
  return permit ? format_coverage(permit->coverage) : "denied";
}

TEST(Policy, NamesAndPatternsAddUp) {
  const Policy policy = policy_of({grant("hv-*", "0..1M"), grant("hv-1", "1M..2M")});
  EXPECT_EQ(share(policy, "hv-1"), "0..2M");
  EXPECT_EQ(share(policy, "hv-2"), "0..1M");
  EXPECT_EQ(share(policy, "other"), "denied");
  EXPECT_EQ(share(policy, "*"), "denied");
}

TEST(Policy, EachRankGetsItsOwnChunks) {
  const Policy policy = policy_of({ranks(16)});
  EXPECT_EQ(share(policy, "rank-3"), "1M of every 16M in 3M..end");
  for (const char* name : {"rank-16", "rank-03", "rank-", "rank-{}", "rank--1", "rank-3x"}) {
    EXPECT_EQ(share(policy, name), "denied") << name;
  }
}

TEST(Policy, GrantingAgainOnlyExtends) {
  Policy policy = policy_of({grant("a", "0..2M", 2000)});
  ASSERT_TRUE(policy.add({grant("a", "0..2M", 1500), grant("a", "0..1M", 3000)}).ok());
  EXPECT_EQ(policy.permit({.name = "a"}, kNow)->expires, 2000);
  EXPECT_EQ(share(policy, "a", 1999), "0..2M");
  EXPECT_EQ(share(policy, "a", 2000), "0..1M");
  EXPECT_EQ(share(policy, "a", 3000), "denied");
  ASSERT_TRUE(policy.add({grant("a", "0..4M")}).ok());
  EXPECT_EQ(policy.grants().size(), 1);
  EXPECT_EQ(policy.permit({.name = "a"}, kNow)->expires, std::nullopt);
}

TEST(Policy, SourceNetworksAreChecked) {
  Grant limited = grant("a", "0..1M");
  limited.from = {*Network::parse("10.1.2.3/17"), *Network::parse("fd00::/8")};
  const Policy policy = policy_of({limited});
  EXPECT_EQ(policy.grants()[0].from[0].to_string(), "10.1.0.0/17");
  const auto from = [&](IpAddress address) { return policy.permit({"a", address}, kNow).ok(); };
  EXPECT_TRUE(from({0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 255, 255, 10, 1, 127, 9}));
  EXPECT_FALSE(from({0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 255, 255, 10, 1, 128, 9}));
  EXPECT_TRUE(from({0xfd, 1}));
  for (const char* text : {"", "10.1", "10.0.0.0/33", "10.0.0.0/", "::/129", "host"}) {
    EXPECT_FALSE(Network::parse(text).ok()) << text;
  }
}

TEST(Policy, ATicketGrantNeedsItsTicket) {
  Grant job = grant("job", "0..1M");
  job.ticket_key = VerifyingKey{{1}};
  const Policy policy = policy_of({job, grant("*", "1M..2M")});
  EXPECT_EQ(share(policy, "job"), "1M..2M");
  EXPECT_EQ(format_coverage(policy.permit({"job", {}, job.ticket_key}, kNow)->coverage), "0..1M");
  EXPECT_FALSE(policy.permit({"job", {}, VerifyingKey{{2}}}, kNow).ok());
}

TEST(Policy, EndingANameTakesItOutOfPatternsAndRanks) {
  Policy policy = policy_of({grant("rank-?", "1G..2G"), ranks(4)});
  EXPECT_TRUE(policy.end("rank-1", kNow));
  EXPECT_FALSE(policy.end("rank-1", kNow));
  EXPECT_EQ(share(policy, "rank-1"), "denied");
  EXPECT_NE(share(policy, "rank-2"), "denied");
  EXPECT_EQ(format_coverage(policy.ended_coverage("rank-1")), "1G..2G, 1M of every 4M in 1M..end");
  EXPECT_TRUE(policy.ended_coverage("rank-2").empty());
}

TEST(Policy, RenewingAPatternKeepsARevokedClientOut) {
  Policy policy = policy_of({grant("hv-*", "0..1M", 2000)});
  ASSERT_TRUE(policy.end("hv-3", kNow));
  ASSERT_TRUE(policy.add({grant("hv-*", "0..1M", 9000)}).ok());
  EXPECT_EQ(share(policy, "hv-3"), "denied");
  ASSERT_TRUE(policy.add({grant("hv-3", "0..1M")}).ok());
  EXPECT_EQ(share(policy, "hv-3"), "0..1M");
}

TEST(Policy, EndingAPatternEndsEveryNameInIt) {
  Policy policy = policy_of({grant("hv-1", "0..1M"), grant("*-2", "1M..2M"), grant("b", "2M..3M")});
  EXPECT_TRUE(policy.end("hv-*", kNow));
  EXPECT_EQ(share(policy, "hv-1"), "denied");
  EXPECT_EQ(share(policy, "hv-2"), "denied");
  EXPECT_EQ(share(policy, "db-2"), "1M..2M");
  EXPECT_EQ(format_coverage(policy.ended_coverage("hv-*")), "0..2M");
}

TEST(Policy, EndedGrantsStayUntilTheyAreRekeyed) {
  Policy policy = policy_of({grant("a", "0..2M", kNow)});
  policy.end_expired(kNow);
  policy.forget_ended_within(Coverage({0, kMiB}));
  EXPECT_FALSE(policy.ended_coverage("a").empty());
  policy.forget_ended_within(Coverage({0, 2 * kMiB}));
  policy = *Policy::decode(policy.encode());
  EXPECT_TRUE(policy.ended().empty());
  EXPECT_TRUE(policy.was_rekeyed("a"));
  EXPECT_FALSE(policy.was_rekeyed("b"));
}

TEST(Policy, OldEndedGrantsAreFoldedAndNotLost) {
  std::vector<Grant> grants;
  grants.reserve(kMaxGrants);
  for (uint64_t i = 0; i < kMaxGrants; ++i) {
    grants.push_back({fmt::format("n{:05}", i), Coverage({i * kMiB, (i + 1) * kMiB})});
  }
  Policy policy = policy_of(grants);
  EXPECT_FALSE(policy.add({grant("one-more", "0..1M")}).ok());
  ASSERT_TRUE(policy.end("n*", kNow));
  EXPECT_LT(policy.ended().size(), kMaxGrants / 4);
  EXPECT_TRUE(policy.ended_coverage("n00000").contains(Range{0, kMiB}));
}

TEST(Policy, ABadGrantAddsNoneOfItsBatch) {
  Policy policy;
  EXPECT_FALSE(policy.add({grant("a", "0..1M"), grant("rank-{}", "0..1M")}).ok());
  EXPECT_FALSE(policy.add({ranks(kMaxRanks + 1)}).ok());
  EXPECT_TRUE(policy.grants().empty());
}

TEST(ClientNames, PatternsThatCanMatchOneName) {
  EXPECT_TRUE(may_share_a_name("hv-*", "*-2"));
  EXPECT_TRUE(may_share_a_name("rank-{}", "r?nk*7"));
  EXPECT_FALSE(may_share_a_name("hv-*", "db-*"));
  EXPECT_FALSE(may_share_a_name("*a", "*b"));
  EXPECT_FALSE(may_share_a_name("a??", "a?"));
  EXPECT_FALSE(takes_in("hv-?", "hv-*"));
}

}  // namespace
}  // namespace horus
