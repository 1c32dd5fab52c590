#pragma once

#include <gtest/gtest.h>
#include <horus/librbd.h>

#include <functional>
#include <map>
#include <string>

// Tests run on a plain image and on both ciphers with the same expectations, so the real librbd
// checks every one of them. QA_POOL names the pool.

inline constexpr uint64_t kMiB = 1 << 20;
inline constexpr uint64_t kImageBytes = 9 * kMiB + 777;
inline constexpr const char* kPassphrase = "a passphrase";

enum class Kind : uint8_t { plain, gcm, xts };

std::string random_bytes(size_t size, uint64_t seed);
rbd_encryption_horus_format_options_t horus_options(Kind kind);

// One connection, with these settings of Ceph's.
class Connection {
 public:
  explicit Connection(const std::map<std::string, std::string>& settings = {});
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  ~Connection();

  [[nodiscard]] rados_ioctx_t ioctx() const { return ioctx_; }
  // Returns the new image's name.
  [[nodiscard]] std::string create(Kind kind, uint64_t size = kImageBytes) const;

 private:
  rados_t cluster_ = nullptr;
  rados_ioctx_t ioctx_ = nullptr;
};

// A C completion. Its callback runs `action`.
class Aio {
 public:
  explicit Aio(std::function<void(Aio&)> action = {});
  Aio(const Aio&) = delete;
  Aio& operator=(const Aio&) = delete;
  ~Aio() { rbd_aio_release(completion_); }

  operator rbd_completion_t() const { return completion_; }
  [[nodiscard]] ssize_t wait() const;

 private:
  std::function<void(Aio&)> action_;
  rbd_completion_t completion_ = nullptr;
};

// A fresh image, open for writing with its keys loaded.
class ImageTest : public testing::TestWithParam<Kind> {
 protected:
  ImageTest();
  ~ImageTest() override;

  static Connection& connection();
  static rados_ioctx_t ioctx() { return connection().ioctx(); }
  [[nodiscard]] static bool is_horus() { return GetParam() != Kind::plain; }
  static void load_keys(rbd_image_t handle);

  void close();
  void reopen(decltype(rbd_open)* open = rbd_open, const char* snapshot = nullptr);
  void write(uint64_t offset, const std::string& data);
  std::string read(uint64_t offset, size_t length);

  std::string name;
  rbd_image_t image = nullptr;
};

std::string kind_name(const testing::TestParamInfo<Kind>& info);

#define ON_EVERY_KIND(Suite)         \
  class Suite : public ImageTest {}; \
  INSTANTIATE_TEST_SUITE_P(, Suite, testing::Values(Kind::plain, Kind::gcm, Kind::xts), kind_name)
