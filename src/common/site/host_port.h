#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "common/base/result.h"

namespace horus {

inline constexpr uint16_t kDefaultKdsPort = 7450;

// A server's address as users write it. Nothing here resolves a name.
struct HostPort {
  std::string host;  // without brackets
  uint16_t port = 0;

  // "HOST:PORT", "[IPV6]:PORT", or either without its port.
  static Result<HostPort> parse(std::string_view text, uint16_t default_port);
  [[nodiscard]] std::string to_string() const;
  [[nodiscard]] bool is_ip_address() const;
  [[nodiscard]] bool is_loopback() const;
};

// Each item may itself be a list, with commas or spaces. The results all have ports.
Result<std::vector<std::string>> parse_kds_list(const std::vector<std::string>& items);

}  // namespace horus
