// The layout, the rescue copy and the scan: what reads the image beneath without a request.

#include "fakes/fake_header_store.h"
#include "librbd-horus/io/block_scan.h"
#include "librbd-horus/io/rescue_copy.h"
#include "path_fixture.h"

namespace horus {
namespace {

using Call = fakes::FakeBlockStore::Call;
using Kind = fakes::FakeBlockStore::Kind;

std::vector<std::pair<Layout, Striping>> layouts() {
  std::vector<std::pair<Layout, Striping>> all;
  for (const Striping striping :
       {Striping{}, Striping{4 * kMiB, 64 * kKiB, 3}, Striping{8 * kKiB, 8 * kKiB, 1},
        Striping{32 * kMiB, 32 * kMiB}}) {
    for (const Cipher cipher : {Cipher::gcm, Cipher::xts}) {
      all.emplace_back(Layout(cipher, *Layout::choose(cipher, striping)), striping);
    }
  }
  return all;
}

TEST(Layout, MatchesTheFormat) {
  const Layout gcm(Cipher::gcm, *Layout::choose(Cipher::gcm, {}));
  EXPECT_EQ(gcm.blocks_per_group(), 127);
  EXPECT_EQ(to_bytes(gcm.position(126)), 4 * kMiB + 126 * uint64_t{4128});
  EXPECT_EQ(to_bytes(gcm.position(127)), 4 * kMiB + 512 * kKiB);
  EXPECT_EQ(to_bytes(gcm.stored_size(4097)), 4 * kMiB + 4128 + 1 + 512 * kKiB);
  const Layout xts(Cipher::xts, *Layout::choose(Cipher::xts, {}));
  EXPECT_EQ(to_bytes(xts.stored_size(kGiB)), kGiB + 4 * kMiB + 4 * kKiB);
}

TEST(Layout, RefusesAStripeUnitThatCannotHoldABlock) {
  EXPECT_FALSE(Layout::choose(Cipher::gcm, {4 * kMiB, 4 * kKiB, 2}).ok());
  EXPECT_TRUE(Layout::choose(Cipher::xts, {4 * kMiB, 4 * kKiB, 2}).ok());
  EXPECT_FALSE(Layout::choose(Cipher::xts, {4 * kMiB, kKiB, 2}).ok());
}

TEST(Layout, NoBlockStraddlesAStripeUnit) {
  for (const auto& [layout, striping] : layouts()) {
    for (uint64_t block = 0; block < 3000; ++block) {
      const uint64_t start = to_bytes(layout.position(block));
      ASSERT_EQ(start / striping.unit_bytes,
                (start + layout.stored_block_bytes() - 1) / striping.unit_bytes);
    }
  }
}

TEST(Layout, SizesGoThereAndBackExactly) {
  std::mt19937_64 random(1);
  for (const auto& [layout, striping] : layouts()) {
    for (int i = 0; i < 3000; ++i) {
      const uint64_t size = (random() % kMaxImageBytes) >> (random() % 60);
      const StoredOffset stored = layout.stored_size(size);
      ASSERT_EQ(layout.logical_size(stored), size);
      const StoredExtent all = layout.extent({0, size});
      ASSERT_LE(to_bytes(all.offset) + all.length, to_bytes(stored));
      // Whatever size stock tools give the image beneath, all its blocks fit.
      ASSERT_LE(layout.stored_size(layout.logical_size(StoredOffset{size})),
                std::max(StoredOffset{size + layout.fields().group_bytes}, layout.stored_size(0)));
    }
  }
}

TEST(Layout, FindsTheBlocksOfAnExtent) {
  std::mt19937_64 random(1);
  for (const auto& [layout, striping] : layouts()) {
    EXPECT_TRUE(layout.blocks_touching({StoredOffset{0}, layout.fields().data_offset}).empty());
    for (int i = 0; i < 3000; ++i) {
      const uint64_t start = random() % 500 * kBlockBytes;
      const Range range{start, start + (1 + random() % 300) * kBlockBytes};
      ASSERT_EQ(layout.blocks_touching(layout.extent(range)), range);
      const StoredOffset byte{to_bytes(layout.extent(range).offset) +
                              random() % layout.stored_block_bytes()};
      ASSERT_EQ(layout.blocks_touching({byte, 1}), (Range{start, start + kBlockBytes}));
    }
  }
}

class RescueCopyTest : public testing::Test {
 protected:
  RescueCopyTest() {
    EXPECT_TRUE(draft.add_passphrase("", bytes_of("secret"), kLeastArgon2Cost).ok());
  }

  SignedHeader commit() {
    SignedHeader header = *draft.sign();
    draft.fields().sequence = header->sequence;
    headers.set(header.text());
    return header;
  }
  SignedHeader commit_tree() {
    EXPECT_TRUE(draft.add_tree(0).ok());
    return commit();
  }
  std::string copy_text() {
    fakes::FakeBlockStore reader(disk);
    const auto copy = *read_rescue_copy(reader);
    return copy ? copy->text() : "";
  }

  std::shared_ptr<fakes::FakeDisk> disk = std::make_shared<fakes::FakeDisk>(StoredOffset{8 * kMiB});
  fakes::FakeBlockStore store{disk};
  fakes::FakeHeaderStore headers;
  Draft draft =
      Draft::create({"rbd", "", "disk"}, "1.a", Cipher::gcm, {4 * kMiB, 512 * kKiB}, TreeShape());
};

TEST_F(RescueCopyTest, AShorterHeaderLeavesNothingOfALongerOne) {
  EXPECT_FALSE(*has_rescue_mark(store));
  for (int i = 0; i < 200; ++i) ASSERT_TRUE(draft.add_tree(0).ok());
  const SignedHeader longer = commit();
  ASSERT_TRUE(write_rescue_copy(store, longer).ok());
  EXPECT_EQ(copy_text(), longer.text());
  EXPECT_TRUE(*has_rescue_mark(store));

  while (draft.fields().trees.size() > 1) draft.drop_tree(draft.fields().trees.front().id);
  const SignedHeader shorter = commit();
  ASSERT_TRUE(write_rescue_copy(store, shorter).ok());
  const uint64_t used = round_up(12 + shorter.text().size(), 4 * kKiB);
  EXPECT_EQ(disk->allocated({0, 8 * kMiB}),
            (std::vector<Range>{{0, used}, {2 * kMiB, 2 * kMiB + used}}));
  ASSERT_TRUE(erase_rescue_copy(store).ok());
  EXPECT_TRUE(disk->allocated({0, 8 * kMiB}).empty());
}

TEST_F(RescueCopyTest, CrashAfterCrashLeavesAWholeCopy) {
  std::mt19937_64 random(1);
  ASSERT_TRUE(write_rescue_copy(store, commit()).ok());
  for (int round = 0; round < 60; ++round) {
    const std::string before = copy_text();
    const SignedHeader next = commit_tree();
    uint64_t calls_left = random() % 6;
    store.on_call = [&](const Call& call) {
      if (call.kind == Kind::read || calls_left-- > 0) return 0;
      if (call.kind == Kind::write) disk->flip_bit(StoredOffset{call.stored.start + 50 + round});
      return -EIO;
    };
    ASSERT_FALSE(write_rescue_copy(store, next).ok());
    const std::string after = copy_text();
    ASSERT_TRUE(after == before || after == next.text()) << round;
  }
}

TEST_F(RescueCopyTest, OnlyAStaleCopyIsWritten) {
  ASSERT_TRUE(update_rescue_copy(store, headers, commit()).ok());
  const std::string first = copy_text();
  const SignedHeader same_keys = commit();
  ASSERT_TRUE(update_rescue_copy(store, headers, same_keys).ok());
  EXPECT_EQ(copy_text(), first);
  ASSERT_TRUE(update_rescue_copy(store, headers, same_keys, RescueNeed::exact).ok());
  EXPECT_EQ(copy_text(), same_keys.text());
  const SignedHeader more_trees = commit_tree();
  ASSERT_TRUE(update_rescue_copy(store, headers, more_trees).ok());
  EXPECT_EQ(copy_text(), more_trees.text());
}

TEST_F(RescueCopyTest, ASlowWriterMendsTheNewerCopyThatItOverwrote) {
  const SignedHeader older = commit();
  std::optional<SignedHeader> newer;
  store.on_call = [&](const Call& call) {
    if (call.kind == Kind::write && !newer) {
      fakes::FakeBlockStore quick(disk);
      newer = commit_tree();
      EXPECT_TRUE(update_rescue_copy(quick, headers, *newer).ok());
    }
    return 0;
  };
  ASSERT_TRUE(update_rescue_copy(store, headers, older).ok());
  EXPECT_EQ(copy_text(), newer.value().text());
}

TEST_F(RescueCopyTest, ASlowWriterDoesNotUndoAnErase) {
  const SignedHeader header = commit();
  store.on_call = [&](const Call& call) {
    if (call.kind == Kind::write) headers.set(erased_header_text());
    return 0;
  };
  ASSERT_TRUE(update_rescue_copy(store, headers, header).ok());
  EXPECT_TRUE(disk->allocated({0, 8 * kMiB}).empty());
}

TEST_F(RescueCopyTest, ACopyWithTheOnlyRootsOfSomeBlocksIsKept) {
  Draft source = *Owner({.passphrase = SecretBytes::copy_of(bytes_of("secret"))}).open(commit());
  ASSERT_TRUE(source.add_tree(0).ok());
  const SignedHeader imported = *source.sign();
  ASSERT_TRUE(write_rescue_copy(store, imported).ok());
  draft.adopt_as_moved({"rbd", "", "restored"}, "1.b");
  const Status updated = update_rescue_copy(store, headers, commit());
  ASSERT_FALSE(updated.ok());
  EXPECT_NE(updated.error().message.find("header restore rbd/restored"), std::string::npos);
  EXPECT_EQ(copy_text(), imported.text());
}

TEST(BlockScan, VisitsEachAllocatedBlockOnceAndReadsLittleElse) {
  TestPath rig(Cipher::gcm, 1024 * kGiB);
  const std::vector<Range> written{{0, 10 * kMiB}, {500 * kGiB, 500 * kGiB + kBlockBytes}};
  for (const Range range : written) rig.write(range.start, noise(1, range.size()));
  uint64_t bytes_read = 0;
  rig.store.on_call = [&](const Call& call) {
    bytes_read += call.stored.size();
    return 0;
  };
  uint64_t next = 0;
  uint64_t found = 0;
  const auto visit = [&](Range blocks, ByteView stored) -> Result<Scan> {
    EXPECT_GE(blocks.start, next);
    next = blocks.end;
    for_each_tree_claim(rig.codec, blocks, stored, [&](uint64_t, TreeId) { found += kBlockBytes; });
    return Scan::go_on;
  };
  ASSERT_TRUE(scan_blocks(rig.store, rig.layout, {0, 1024 * kGiB}, visit).ok());
  EXPECT_EQ(found, 10 * kMiB + kBlockBytes);
  EXPECT_LT(bytes_read, 11 * kMiB);

  rig.store.on_call = [](const Call& call) { return call.stored.start > kGiB ? -EIO : 0; };
  next = 0;
  EXPECT_FALSE(scan_blocks(rig.store, rig.layout, {0, 1024 * kGiB}, visit).ok());
}

}  // namespace
}  // namespace horus
