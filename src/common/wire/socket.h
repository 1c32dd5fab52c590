#pragma once

#include <string>
#include <vector>

#include "common/base/descriptor.h"
#include "common/base/result.h"
#include "common/header/network.h"

// TCP sockets. All are non-blocking and closed on exec.
namespace horus::wire {

struct Endpoint {
  IpAddress address{};
  uint16_t port = 0;
  uint32_t scope = 0;  // the interface of a link-local IPv6 address

  [[nodiscard]] std::string host() const;
  [[nodiscard]] std::string to_string() const;
  friend bool operator==(const Endpoint&, const Endpoint&) = default;
};

// "HOST:PORT" or "[IPV6]:PORT". Blocks on the resolver unless HOST is an address. Never empty.
Result<std::vector<Endpoint>> resolve(std::string_view host_and_port);

// Returns before the connection is made; a failure shows at the first read or write.
Result<Descriptor> start_connecting(const Endpoint& endpoint);

struct Socket {
  Descriptor descriptor;
  Endpoint endpoint;  // a listener's own, or a connection's peer
};

Result<Socket> listen_on(std::string_view host_and_port);
// Fails with `busy` if nobody is waiting.
Result<Socket> accept_from(const Descriptor& listener);

}  // namespace horus::wire
