#include <rbd/librbd.hpp>

#include "fixture.h"

namespace {

using ceph::bufferlist;
using AioCompletion = librbd::RBD::AioCompletion;

// In pieces, as lists from the network are.
bufferlist list_of(const std::string& data) {
  bufferlist list;
  for (size_t at = 0; at < data.size(); at += 1000) {
    const std::string piece = data.substr(at, 1000);
    list.push_back(ceph::bufferptr(piece.data(), piece.size()));
  }
  return list;
}

ssize_t await(const std::function<int(AioCompletion*)>& submit) {
  auto* completion = new AioCompletion(nullptr, nullptr);
  ssize_t result = submit(completion);
  if (result == 0) {
    completion->wait_for_complete();
    EXPECT_TRUE(completion->is_complete());
    result = completion->get_return_value();
  }
  completion->release();
  return result;
}

struct Progress : librbd::ProgressContext {
  int update_progress(uint64_t /*offset*/, uint64_t /*total*/) override { return ++calls, 0; }
  int calls = 0;
};

class CxxApi : public ImageTest {
 protected:
  CxxApi() {
    close();
    librados::IoCtx::from_rados_ioctx_t(ioctx(), pool);
    EXPECT_EQ(rbd.open(pool, disk, name.c_str()), 0);
    load_as_luks(disk);
  }

  static void load_as_luks(librbd::Image& target) {
    if (!is_horus()) return;
    librbd::encryption_luks2_format_options_t options{RBD_ENCRYPTION_ALGORITHM_AES256, kPassphrase};
    EXPECT_EQ(target.encryption_load(RBD_ENCRYPTION_FORMAT_LUKS2, &options, sizeof(options)), 0);
  }

  static std::string contents(librbd::Image& source, uint64_t offset, size_t length) {
    bufferlist list = list_of("replaced");
    const ssize_t count = source.read(offset, length, list);
    EXPECT_EQ(count, list.length());
    return list.to_str();
  }

  librados::IoCtx pool;
  librbd::RBD rbd;
  librbd::Image disk;
};
INSTANTIATE_TEST_SUITE_P(, CxxApi, testing::Values(Kind::plain, Kind::gcm, Kind::xts), kind_name);

TEST_P(CxxApi, ListsInAndOut) {
  const std::string data = random_bytes(20'000, 1);
  bufferlist list = list_of(data);
  EXPECT_EQ(disk.write(77, 20'001, list), -EINVAL);
  EXPECT_EQ(disk.write(77, 19'500, list), 19'500);
  EXPECT_TRUE(contents(disk, 77, 20'000) == data.substr(0, 19'500) + std::string(500, '\0'));

  const uint64_t near = kImageBytes - 20'000;
  EXPECT_EQ(await([&](auto* c) { return disk.aio_write(near, 20'000, list, c); }), 0);
  EXPECT_EQ(await([&](auto* c) { return disk.aio_flush(c); }), 0);
  bufferlist back;
  EXPECT_EQ(await([&](auto* c) { return disk.aio_read(near, 30'000, back, c); }), 20'000);
  EXPECT_TRUE(back.to_str() == data);
  EXPECT_TRUE(list.to_str() == data);  // not encrypted in place
  EXPECT_EQ(contents(disk, 0, 0), "");
}

TEST_P(CxxApi, PatternsComparisonsAndZeroes) {
  const std::string pattern = random_bytes(2048, 2);
  bufferlist list = list_of(pattern);
  EXPECT_EQ(disk.writesame(0, 6144, list, 0), 6144);
  EXPECT_EQ(await([&](auto* c) { return disk.aio_writesame(6144, 2048, list, c, 0); }), 0);
  EXPECT_EQ(await([&](auto* c) { return disk.aio_writesame(0, 2049, list, c, 0); }), -EINVAL);
  EXPECT_TRUE(contents(disk, 0, 8192) == pattern + pattern + pattern + pattern);

  bufferlist expected = list_of(pattern.substr(0, 512));
  bufferlist next = list_of(std::string(512, 'n'));
  EXPECT_EQ(disk.compare_and_write(0, 512, expected, next, nullptr, 0), 512);
  EXPECT_EQ(await([&](auto* c) {
              return disk.aio_compare_and_write(0, 512, expected, next, c, nullptr, 0);
            }),
            -EILSEQ);
  bufferlist second = list_of(pattern.substr(512, 512));
  EXPECT_EQ(await([&](auto* c) {
              return disk.aio_compare_and_write(512, 512, second, next, c, nullptr, 0);
            }),
            0);
  EXPECT_EQ(contents(disk, 512, 512), next.to_str());
  EXPECT_EQ(disk.write_zeroes(1, 1, 0, 0), 1);
  EXPECT_EQ(await([&](auto* c) { return disk.aio_write_zeroes(3, 1, c, 0, 0); }), 0);
  EXPECT_EQ(contents(disk, 0, 5), std::string("n\0n\0n", 5));
}

TEST_P(CxxApi, EverySizeIsLogical) {
  ASSERT_EQ(disk.snap_create("snap"), 0);
  ASSERT_EQ(disk.snap_protect("snap"), 0);
  Progress progress;
  EXPECT_EQ(disk.resize2(5, false, progress), -EINVAL);
  ASSERT_EQ(disk.resize2(20 * kMiB + 1, false, progress), 0);
  uint64_t size = 0;
  librbd::image_info_t info{};
  std::vector<librbd::snap_info_t> snaps;
  ASSERT_EQ(disk.size(&size) | disk.stat(info, sizeof(info)), 0);
  ASSERT_EQ(disk.snap_list(snaps) | disk.snap_list(snaps), 0);
  EXPECT_EQ(size, 20 * kMiB + 1);
  EXPECT_EQ(info.size, size);
  for (const auto& snap : snaps) EXPECT_EQ(snap.size, kImageBytes);

  ASSERT_EQ(disk.snap_rollback_with_progress("snap", progress), 0);
  EXPECT_GT(progress.calls, 0);
  EXPECT_EQ(contents(disk, kImageBytes - 1, 10).size(), 1U);

  librbd::ImageOptions options;
  const std::string child = name + "-child";
  ASSERT_EQ(rbd.clone3(pool, name.c_str(), "snap", pool, child.c_str(), options), 0);
  ASSERT_EQ(rbd.open(pool, disk, child.c_str()), 0);  // closes the parent
  ASSERT_EQ(disk.overlap(&size), 0);
  EXPECT_EQ(size, kImageBytes);
}

TEST_P(CxxApi, CopiesIntoAnOpenImageThatKeepsItsOwnKeys) {
  bufferlist list = list_of("copied");
  ASSERT_EQ(disk.write(5 * kMiB, 6, list), 6);
  ASSERT_EQ(disk.metadata_set("note", "kept"), 0);
  const std::string other = connection().create(GetParam());
  librbd::Image target;
  ASSERT_EQ(await([&](auto* c) { return rbd.aio_open(pool, target, other.c_str(), nullptr, c); }),
            0);
  load_as_luks(target);
  ASSERT_EQ(disk.copy2(target), 0);
  ASSERT_EQ(await([&](auto* c) { return target.aio_close(c); }), 0);
  EXPECT_EQ(await([&](auto* c) { return target.aio_close(c); }), -EINVAL);

  ASSERT_EQ(rbd.open_read_only(pool, target, other.c_str(), nullptr), 0);
  load_as_luks(target);
  EXPECT_EQ(contents(target, 5 * kMiB, 6), "copied");
  std::map<std::string, bufferlist> metadata;
  ASSERT_EQ(target.metadata_list("", 100, &metadata), 0);
  EXPECT_EQ(metadata.size(), 1U);
  EXPECT_EQ(metadata["note"].to_str(), "kept");
}

}  // namespace
