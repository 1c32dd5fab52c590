#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <string>

#include "common/base/result.h"

namespace horus {

// An IPv6 address. IPv4 addresses are mapped, as ::ffff:a.b.c.d.
using IpAddress = std::array<uint8_t, 16>;

// A CIDR block.
class Network {
 public:
  // "10.0.0.0/8", "fd00::/8", or one address.
  static Result<Network> parse(std::string_view text);

  [[nodiscard]] bool contains(const IpAddress& address) const;
  [[nodiscard]] std::string to_string() const;
  friend auto operator<=>(const Network&, const Network&) = default;

 private:
  IpAddress base_{};
  unsigned prefix_bits_ = 0;
};

}  // namespace horus
