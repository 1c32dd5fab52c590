// What only a Horus image does.

#include <dlfcn.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <cstring>

#include "fixture.h"

namespace {

using Options = rbd_encryption_horus_format_options_t;

int format(rbd_image_t image, Options options) {
  return rbd_encryption_format(image, RBD_ENCRYPTION_FORMAT_HORUS, &options, sizeof(options));
}

class Formatting : public ImageTest {};
INSTANTIATE_TEST_SUITE_P(, Formatting, testing::Values(Kind::plain), kind_name);

TEST_P(Formatting, TurnsTheHandleIntoAHorusOneOfTheSameSize) {
  uint32_t cipher = 0;
  EXPECT_EQ(rbd_horus_get_cipher(image, &cipher), -ENODATA);
  Options options = horus_options(Kind::xts);
  EXPECT_EQ(rbd_encryption_load(image, RBD_ENCRYPTION_FORMAT_HORUS, &options, sizeof(options)),
            -EINVAL);
  options.tree = "1G,64K,4K";
  ASSERT_EQ(format(image, options), 0);
  ASSERT_EQ(rbd_horus_get_cipher(image, &cipher), 0);
  EXPECT_EQ(cipher, RBD_HORUS_CIPHER_AES_256_XTS);
  write(kImageBytes - 6, "sealed");
  EXPECT_EQ(read(kImageBytes - 6, 100), "sealed");
  EXPECT_EQ(format(image, options), -EEXIST);

  reopen();  // without keys
  char byte = 0;
  EXPECT_EQ(rbd_read(image, 0, 1, &byte), -EACCES);
}

TEST_P(Formatting, OpensAHandleThatWasRefusedAsPlain) {
  setenv("HORUS_REQUIRE", "1", 1);
  reopen();
  EXPECT_EQ(rbd_write(image, 0, 1, "x"), -EACCES);
  EXPECT_EQ(format(image, horus_options(Kind::gcm)), 0);
  unsetenv("HORUS_REQUIRE");
  EXPECT_EQ(rbd_write(image, 0, 1, "x"), 1);
}

TEST_P(Formatting, BadOptionsChangeNothing) {
  struct Longer {
    Options known = horus_options(Kind::gcm);
    uint64_t unknown = 1;
  } longer;
  const auto with_size = [&](size_t size) {
    return rbd_encryption_format(image, RBD_ENCRYPTION_FORMAT_HORUS, &longer, size);
  };
  EXPECT_EQ(with_size(sizeof(Options) - 1), -EINVAL);
  EXPECT_EQ(with_size(sizeof(longer)), -EOPNOTSUPP);
  const std::array<void (*)(Options&), 7> faults{
      [](Options& o) { o.cipher = 3; },
      [](Options& o) { o.flags = 4; },
      [](Options& o) { o.tree = "4K,1G"; },
      [](Options& o) { o.passphrase_size = 0; },
      [](Options& o) { o.passphrase = nullptr; },
      [](Options& o) { o.pbkdf_memory_kib = uint64_t{1} << 32; },
      [](Options& o) { o.kds_key_file = "missing.pub"; }};
  for (const auto& spoil : faults) {
    Options options = longer.known;
    spoil(options);
    EXPECT_LT(format(image, options), 0);
    EXPECT_EQ(read(kImageBytes - 1, 2), std::string(1, '\0'));
  }
  longer.unknown = 0;
  EXPECT_EQ(with_size(sizeof(longer)), 0);
}

TEST_P(Formatting, ARefusalLeavesAWorkingPlainHandle) {
  write(0, "plain data");
  EXPECT_LT(format(image, horus_options(Kind::gcm)), 0);
  EXPECT_EQ(read(0, 10), "plain data");
}

TEST_P(Formatting, NeedsAWritableHandleThatRaisesNoEvents) {
  const int fd = eventfd(0, 0);
  ASSERT_EQ(rbd_set_image_notification(image, fd, EVENT_TYPE_EVENTFD), 0);
  EXPECT_EQ(format(image, horus_options(Kind::gcm)), -EBUSY);
  reopen(rbd_open_read_only);
  EXPECT_EQ(format(image, horus_options(Kind::gcm)), -EROFS);
  ::close(fd);
}

class Horus : public ImageTest {};
INSTANTIATE_TEST_SUITE_P(, Horus, testing::Values(Kind::gcm, Kind::xts), kind_name);

TEST_P(Horus, LoadsUnderEveryLuksName) {
  write(0, "secret");
  struct AnyLuks {
    const char* passphrase = "a passphrase\r\n";
    size_t size = std::strlen(passphrase);
  } any;
  struct Spec {
    uint32_t format;
    void* options;
    size_t size;
  };
  rbd_encryption_luks1_format_options_t luks{RBD_ENCRYPTION_ALGORITHM_AES128, any.passphrase,
                                             any.size};
  auto* const load2 = reinterpret_cast<int (*)(void*, const Spec*, size_t)>(
      dlsym(RTLD_DEFAULT, "rbd_encryption_load2"));
  for (const Spec& spec :
       {Spec{0, &luks, sizeof(luks)}, Spec{1, &luks, sizeof(luks)}, Spec{2, &any, sizeof(any)}}) {
    close();
    ASSERT_EQ(rbd_open(ioctx(), name.c_str(), &image, nullptr), 0);
    const Spec wrong_size{spec.format, spec.options, 1};
    EXPECT_EQ(load2(image, &wrong_size, 1), -EINVAL);
    EXPECT_EQ(load2(image, &spec, 0), -EINVAL);
    ASSERT_EQ(load2(image, &spec, 1), 0);
    EXPECT_EQ(read(0, 6), "secret");
  }
  luks.passphrase_size = 3;
  EXPECT_EQ(rbd_encryption_load(image, RBD_ENCRYPTION_FORMAT_LUKS1, &luks, sizeof(luks)), -EACCES);
  EXPECT_EQ(rbd_encryption_format(image, RBD_ENCRYPTION_FORMAT_LUKS1, &luks, sizeof(luks)),
            -EINVAL);
  EXPECT_EQ(read(0, 6), "secret");
}

TEST_P(Horus, WithoutKeysEveryDataCallFails) {
  close();
  ASSERT_EQ(rbd_open(ioctx(), name.c_str(), &image, nullptr), 0);
  std::string data(4096, 'd');
  const auto never = [](uint64_t, size_t, const char*, void*) { return -42; };
  EXPECT_EQ(rbd_read(image, 0, 4096, data.data()), -EACCES);
  EXPECT_EQ(rbd_read_iterate2(image, 0, 4096, never, nullptr), -EACCES);
  EXPECT_EQ(rbd_write(image, 0, 4096, data.data()), -EACCES);
  EXPECT_EQ(rbd_writesame(image, 0, 4096, data.data(), 512, 0), -EACCES);
  EXPECT_EQ(rbd_write_zeroes(image, 0, 4096, 0, 0), -EACCES);
  EXPECT_EQ(rbd_discard(image, 0, kMiB), -EACCES);
  EXPECT_EQ(rbd_compare_and_write(image, 0, 512, data.data(), data.data(), nullptr, 0), -EACCES);
  const Aio aio;
  ASSERT_EQ(rbd_aio_write(image, 0, 4096, data.data(), aio), 0);
  EXPECT_EQ(aio.wait(), -EACCES);
}

TEST_P(Horus, ABlockingCallInACallbackFailsAndDoesNotHang) {
  Aio aio([&](Aio&) {
    uint64_t size = 0;
    EXPECT_EQ(rbd_get_size(image, &size), 0);
    EXPECT_EQ(rbd_write(image, 0, 1, "x"), -EDEADLK);
    EXPECT_EQ(rbd_resize(image, 1), -EDEADLK);
  });
  ASSERT_EQ(rbd_aio_write(image, 0, 1, "y", aio), 0);
  EXPECT_EQ(aio.wait(), 0);
  EXPECT_EQ(rbd_aio_flush(image, aio), -EINVAL);  // a completion serves once
  EXPECT_EQ(read(0, 1), "y");
}

TEST_P(Horus, IsNotCopiedIntoAnOpenPlainImage) {
  rbd_image_t plain = nullptr;
  const std::string other = connection().create(Kind::plain, 64 * kMiB);
  ASSERT_EQ(rbd_open(ioctx(), other.c_str(), &plain, nullptr), 0);
  EXPECT_EQ(rbd_copy2(image, plain), -EINVAL);

  ASSERT_EQ(rbd_resize(plain, kMiB), 0);
  ASSERT_EQ(rbd_write(plain, 9, 5, "plain"), 5);
  EXPECT_EQ(rbd_copy2(plain, image), 0);
  EXPECT_EQ(read(9, 5), "plain");
  EXPECT_EQ(rbd_close(plain), 0);
}

}  // namespace
