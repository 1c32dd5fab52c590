#include "fixture.h"

#include <unistd.h>

#include <array>
#include <cstdlib>
#include <cstring>
#include <random>
#include <stdexcept>

namespace {

void require(int code, const char* what) {
  if (code < 0) throw std::runtime_error(std::string(what) + ": " + std::strerror(-code));
}

}  // namespace

std::string random_bytes(size_t size, uint64_t seed) {
  std::string bytes(size + sizeof(seed), '\0');
  char* const out = bytes.data();
  for (size_t at = 0; at < size; at += sizeof(seed)) {
    seed = seed * 6364136223846793005U + 1442695040888963407U;
    std::memcpy(out + at, &seed, sizeof(seed));
  }
  bytes.resize(size);
  return bytes;
}

rbd_encryption_horus_format_options_t horus_options(Kind kind) {
  rbd_encryption_horus_format_options_t options{};
  options.passphrase = kPassphrase;
  options.passphrase_size = std::strlen(kPassphrase);
  options.cipher = kind == Kind::xts ? RBD_HORUS_CIPHER_AES_256_XTS : RBD_HORUS_CIPHER_AES_256_GCM;
  options.pbkdf_memory_kib = 1024;
  return options;
}

Connection::Connection(const std::map<std::string, std::string>& settings) {
  const char* pool = std::getenv("QA_POOL");
  require(pool != nullptr ? 0 : -EINVAL, "QA_POOL");
  require(rados_create(&cluster_, nullptr), "rados_create");
  require(rados_conf_read_file(cluster_, nullptr), "ceph.conf");
  for (const auto& [key, value] : settings) {
    require(rados_conf_set(cluster_, key.c_str(), value.c_str()), key.c_str());
  }
  require(rados_connect(cluster_), "rados_connect");
  require(rados_ioctx_create(cluster_, pool, &ioctx_), pool);
}

Connection::~Connection() {
  rados_ioctx_destroy(ioctx_);
  rados_shutdown(cluster_);
}

std::string Connection::create(Kind kind, uint64_t size) const {
  static int count = 0;
  std::string name = "abi-" + std::to_string(getpid()) + "-" + std::to_string(++count);
  int order = 0;
  require(rbd_create(ioctx_, name.c_str(), size, &order), "rbd_create");
  if (kind == Kind::plain) return name;

  rbd_image_t image = nullptr;
  require(rbd_open(ioctx_, name.c_str(), &image, nullptr), "rbd_open");
  auto options = horus_options(kind);
  require(rbd_encryption_format(image, RBD_ENCRYPTION_FORMAT_HORUS, &options, sizeof(options)),
          "rbd_encryption_format");
  require(rbd_close(image), "rbd_close");
  return name;
}

Aio::Aio(std::function<void(Aio&)> action) : action_(std::move(action)) {
  const auto callback = [](rbd_completion_t, void* self) {
    auto& aio = *static_cast<Aio*>(self);
    aio.action_(aio);
  };
  require(rbd_aio_create_completion(this, action_ ? +callback : nullptr, &completion_), "aio");
}

ssize_t Aio::wait() const {
  EXPECT_EQ(rbd_aio_wait_for_complete(completion_), 0);
  return rbd_aio_get_return_value(completion_);
}

ImageTest::ImageTest() : name(connection().create(GetParam())) { reopen(); }

ImageTest::~ImageTest() { close(); }

Connection& ImageTest::connection() {
  static auto* const shared = new Connection;
  return *shared;
}

void ImageTest::load_keys(rbd_image_t handle) {
  if (!is_horus()) return;
  auto options = horus_options(GetParam());
  require(rbd_encryption_load(handle, RBD_ENCRYPTION_FORMAT_HORUS, &options, sizeof(options)),
          "rbd_encryption_load");
}

void ImageTest::close() {
  if (image == nullptr) return;
  EXPECT_EQ(rbd_close(std::exchange(image, nullptr)), 0);
}

void ImageTest::reopen(decltype(rbd_open)* open, const char* snapshot) {
  close();
  require(open(ioctx(), name.c_str(), &image, snapshot), "open");
  load_keys(image);
}

void ImageTest::write(uint64_t offset, const std::string& data) {
  ASSERT_EQ(rbd_write(image, offset, data.size(), data.data()), static_cast<ssize_t>(data.size()));
}

std::string ImageTest::read(uint64_t offset, size_t length) {
  std::string data(length, '?');
  const ssize_t count = rbd_read(image, offset, length, data.data());
  require(static_cast<int>(count), "rbd_read");
  data.resize(count);
  return data;
}

std::string kind_name(const testing::TestParamInfo<Kind>& info) {
  return std::array{"plain", "gcm", "xts"}.at(static_cast<size_t>(info.param));
}
