#pragma once

#include <array>
#include <atomic>
#include <string>

#include "common/wire/messages.h"

namespace horus::kds {

class Metric {
 public:
  void add(int64_t amount = 1) { value_.fetch_add(amount, std::memory_order_relaxed); }
  void set(int64_t value) { value_.store(value, std::memory_order_relaxed); }
  [[nodiscard]] int64_t get() const { return value_.load(std::memory_order_relaxed); }

 private:
  std::atomic<int64_t> value_ = 0;
};

// Why the node ended a connection.
enum class Drop : uint8_t { certificate, tls, handshake_timeout, idle, limit, unread, audit };
inline constexpr size_t kDrops = 7;

// No label ever holds a name from outside: the set of series is fixed.
struct Metrics {
  Metric opens;
  Metric key_requests;
  Metric keys;
  std::array<Metric, wire::kCodes> refusals;
  Metric tickets_redeemed;
  Metric tickets_reused;
  Metric connections;
  Metric handshakes;
  std::array<Metric, kDrops> drops;
  Metric header_reads;
  Metric header_read_micros;
  Metric ceph_up;
  Metric audit_up;
  Metric reload_ok;
  Metric kds_keys;
  Metric certificate_expiry;

  void count(wire::Code code) { refusals.at(static_cast<size_t>(code) - 1).add(); }
  void count(Drop drop) { drops.at(static_cast<size_t>(drop)).add(); }
  // Prometheus' text format.
  [[nodiscard]] std::string to_text() const;
};

}  // namespace horus::kds
