// Random requests against a copy in memory. They overlap in flight, and the plugin runs those that
// do in the order of submission, so the copy is changed as each one is submitted.
// QA_SEED and QA_STEPS vary the run.

#include <array>
#include <cstdlib>
#include <deque>
#include <random>
#include <vector>

#include "fixture.h"

namespace {

uint64_t from_environment(const char* variable, uint64_t fallback) {
  const char* text = std::getenv(variable);
  return text != nullptr ? std::stoull(text) : fallback;
}

class Driver {
 public:
  Driver(rbd_image_t image, uint64_t size, uint64_t seed)
      : image_(image), model_(size, '\0'), random_(seed) {}

  void step() {
    const uint64_t roll = below(1000);
    if (roll < 8) return resize();
    if (roll < 11) return take_snapshot();
    if (roll < 13) return roll_back();
    if (flying_.size() >= 32) land_oldest();
    if (!model_.empty()) submit();
  }

  void check_all() {
    expect_contents(model_);
    for (size_t i = 0; i < snapshots_.size(); ++i) {
      ASSERT_EQ(rbd_snap_set(image_, std::to_string(i).c_str()), 0);
      expect_contents(snapshots_[i]);
    }
  }

 private:
  struct Flight {
    Aio aio;
    ssize_t result = 0;
    std::string buffer;
    std::string expected;
  };

  uint64_t below(uint64_t limit) { return random_() % limit; }

  // Near where blocks, groups and objects meet, so that requests collide.
  uint64_t pick_offset() {
    const std::array<uint64_t, 5> spots{0, 127 * 4096, 8 * 127 * 4096, 4 * kMiB, model_.size()};
    const uint64_t offset =
        spots.at(below(spots.size())) + below(20'000) + model_.size() * 10'000 - 10'000;
    return (below(3) == 0 ? offset % model_.size() / 4096 * 4096 : offset) % model_.size();
  }

  uint64_t pick_length(uint64_t offset) {
    const std::array<uint64_t, 8> most{1, 512, 512, 9000, 9000, 9000, 70'000, 600'000};
    const uint64_t length = 1 + below(most.at(below(most.size())));
    return std::min(below(3) == 0 ? (length + 4095) / 4096 * 4096 : length, model_.size() - offset);
  }

  void submit() {
    const uint64_t offset = pick_offset();
    const uint64_t length = pick_length(offset);
    Flight& flight = flying_.emplace_back();
    const uint64_t roll = below(20);
    ASSERT_EQ(roll < 7    ? submit_read(flight, offset, length)
              : roll < 14 ? submit_write(flight, offset, length)
              : roll < 16 ? submit_zero(flight, offset, length)
              : roll < 17 ? submit_pattern(flight, offset, length)
              : roll < 19 ? submit_comparison(flight, offset, length)
                          : rbd_aio_flush(image_, flight.aio),
              0);
  }

  std::array<iovec, 2> split(std::string& buffer) {
    const size_t cut = below(buffer.size() + 1);
    return {{{buffer.data(), cut}, {buffer.data() + cut, buffer.size() - cut}}};
  }

  int submit_read(Flight& flight, uint64_t offset, uint64_t length) {
    flight.buffer.assign(length, '?');
    flight.expected = model_.substr(offset, length);
    flight.result = static_cast<ssize_t>(length);
    return rbd_aio_readv(image_, split(flight.buffer).data(), 2, offset, flight.aio);
  }

  int submit_write(Flight& flight, uint64_t offset, uint64_t length) {
    std::string data = random_bytes(length, random_());
    model_.replace(offset, length, data);
    const int code = rbd_aio_writev(image_, split(data).data(), 2, offset, flight.aio);
    data.assign(length, '!');
    return code;
  }

  int submit_zero(Flight& flight, uint64_t offset, uint64_t length) {
    model_.replace(offset, length, length, '\0');
    if (below(2) == 0) return rbd_aio_discard(image_, offset, length, flight.aio);
    return rbd_aio_write_zeroes(image_, offset, length, flight.aio, static_cast<int>(below(2)), 0);
  }

  int submit_pattern(Flight& flight, uint64_t offset, uint64_t length) {
    const std::string pattern = random_bytes(1 + below(length), random_());
    length -= length % pattern.size();
    for (uint64_t at = 0; at < length; at += pattern.size()) {
      model_.replace(offset + at, pattern.size(), pattern);
    }
    return rbd_aio_writesame(image_, offset, length, pattern.data(), pattern.size(), flight.aio, 0);
  }

  int submit_comparison(Flight& flight, uint64_t offset, uint64_t length) {
    std::string expected = model_.substr(offset, length);
    const std::string data = random_bytes(length, random_());
    if (below(2) == 0) {
      model_.replace(offset, length, data);
    } else {
      expected[below(length)] ^= 1;
      flight.result = -EILSEQ;
    }
    return static_cast<int>(rbd_aio_compare_and_write(image_, offset, length, expected.data(),
                                                      data.data(), flight.aio, nullptr, 0));
  }

  // These three start with requests still in flight.
  void resize() {
    const uint64_t size = below(10) == 0 ? below(2) * below(9000) : kMiB + below(5 * kMiB);
    ASSERT_EQ(rbd_resize(image_, size), 0);
    model_.resize(size);
  }

  void take_snapshot() {
    ASSERT_EQ(rbd_snap_create(image_, std::to_string(snapshots_.size()).c_str()), 0);
    snapshots_.push_back(model_);
  }

  void roll_back() {
    if (snapshots_.empty()) return;
    const size_t chosen = below(snapshots_.size());
    ASSERT_EQ(rbd_snap_rollback(image_, std::to_string(chosen).c_str()), 0);
    model_ = snapshots_[chosen];
  }

  void land_oldest() {
    const Flight& flight = flying_.front();
    EXPECT_EQ(flight.aio.wait(), flight.result);
    EXPECT_TRUE(flight.buffer == flight.expected) << "a read of " << flight.result << " differs";
    flying_.pop_front();
  }

  void expect_contents(const std::string& expected) {
    while (!flying_.empty()) land_oldest();
    uint64_t size = 0;
    ASSERT_EQ(rbd_get_size(image_, &size), 0);
    ASSERT_EQ(size, expected.size());
    std::string actual(size, '?');
    ASSERT_EQ(rbd_read(image_, 0, size, actual.data()), static_cast<ssize_t>(size));
    EXPECT_TRUE(actual == expected);
  }

  rbd_image_t image_;
  std::string model_;
  std::vector<std::string> snapshots_;
  std::mt19937_64 random_;
  std::deque<Flight> flying_;
};

void run_model(Kind kind, const std::string& cache, uint64_t variant) {
  const Connection connection({{"rbd_cache", cache == "off" ? "false" : "true"},
                               {"rbd_cache_policy", cache == "off" ? "writearound" : cache},
                               {"rbd_cache_writethrough_until_flush", "false"}});
  const uint64_t size = 5 * kMiB + 123;
  rbd_image_t image = nullptr;
  ASSERT_EQ(rbd_open(connection.ioctx(), connection.create(kind, size).c_str(), &image, nullptr),
            0);
  auto options = horus_options(kind);
  ASSERT_EQ(rbd_encryption_load(image, RBD_ENCRYPTION_FORMAT_HORUS, &options, sizeof(options)), 0);

  const uint64_t seed = from_environment("QA_SEED", 1);
  SCOPED_TRACE("QA_SEED=" + std::to_string(seed));
  Driver driver(image, size, seed * 16 + variant * 4 + static_cast<uint64_t>(kind));
  for (uint64_t left = from_environment("QA_STEPS", 800); left > 0; --left) {
    driver.step();
    if (testing::Test::HasFailure()) break;
  }
  driver.check_all();
  EXPECT_EQ(rbd_close(image), 0);
}

class Model : public testing::TestWithParam<Kind> {};
INSTANTIATE_TEST_SUITE_P(, Model, testing::Values(Kind::gcm, Kind::xts), kind_name);

TEST_P(Model, CacheOff) { run_model(GetParam(), "off", 0); }
TEST_P(Model, Writearound) { run_model(GetParam(), "writearound", 1); }
TEST_P(Model, Writeback) { run_model(GetParam(), "writeback", 2); }

}  // namespace
