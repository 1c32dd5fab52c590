#include "common/wire/socket.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <memory>

#include "common/site/host_port.h"

namespace horus::wire {
namespace {

constexpr std::array<uint8_t, 12> kMappedPrefix{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};
constexpr int kSocketFlags = SOCK_NONBLOCK | SOCK_CLOEXEC;

bool is_ipv4(const IpAddress& address) {
  return std::equal(kMappedPrefix.begin(), kMappedPrefix.end(), address.begin());
}

// An endpoint as the kernel takes and gives it.
class RawAddress {
 public:
  RawAddress() = default;
  RawAddress(const sockaddr* address, socklen_t size) : size_(size) {
    std::memcpy(&storage_, address, size);
  }
  explicit RawAddress(const Endpoint& endpoint) {
    if (is_ipv4(endpoint.address)) {
      sockaddr_in v4{.sin_family = AF_INET, .sin_port = htons(endpoint.port)};
      std::memcpy(&v4.sin_addr, &endpoint.address[kMappedPrefix.size()], sizeof v4.sin_addr);
      std::memcpy(&storage_, &v4, size_ = sizeof v4);
    } else {
      sockaddr_in6 v6{.sin6_family = AF_INET6, .sin6_port = htons(endpoint.port)};
      std::memcpy(&v6.sin6_addr, endpoint.address.data(), sizeof v6.sin6_addr);
      v6.sin6_scope_id = endpoint.scope;
      std::memcpy(&storage_, &v6, size_ = sizeof v6);
    }
  }

  [[nodiscard]] Endpoint endpoint() const {
    Endpoint result;
    if (family() == AF_INET) {
      sockaddr_in v4{};
      std::memcpy(&v4, &storage_, sizeof v4);
      std::ranges::copy(kMappedPrefix, result.address.begin());
      std::memcpy(&result.address[kMappedPrefix.size()], &v4.sin_addr, sizeof v4.sin_addr);
      result.port = ntohs(v4.sin_port);
    } else {
      sockaddr_in6 v6{};
      std::memcpy(&v6, &storage_, sizeof v6);
      std::memcpy(result.address.data(), &v6.sin6_addr, sizeof v6.sin6_addr);
      result.port = ntohs(v6.sin6_port);
      result.scope = v6.sin6_scope_id;
    }
    return result;
  }

  [[nodiscard]] int family() const { return storage_.ss_family; }
  [[nodiscard]] sockaddr* get() { return reinterpret_cast<sockaddr*>(&storage_); }
  [[nodiscard]] socklen_t& size() { return size_; }

 private:
  sockaddr_storage storage_{};
  socklen_t size_ = sizeof storage_;
};

void switch_on(const Descriptor& socket, int level, int option) {
  const int on = 1;
  setsockopt(socket.get(), level, option, &on, sizeof on);
}

Result<Descriptor> new_socket(int family) {
  Descriptor descriptor(socket(family, SOCK_STREAM | kSocketFlags, 0));
  if (!descriptor.valid()) return os_failure(errno, "cannot make a socket");
  switch_on(descriptor, IPPROTO_TCP, TCP_NODELAY);  // accepted sockets inherit it
  return descriptor;
}

}  // namespace

std::string Endpoint::host() const {
  std::array<char, INET6_ADDRSTRLEN> text{};
  const bool v4 = is_ipv4(address);
  return inet_ntop(v4 ? AF_INET : AF_INET6, &address[v4 ? kMappedPrefix.size() : 0], text.data(),
                   text.size());
}

std::string Endpoint::to_string() const {
  return is_ipv4(address) ? fmt::format("{}:{}", host(), port)
                          : fmt::format("[{}]:{}", host(), port);
}

Result<std::vector<Endpoint>> resolve(std::string_view host_and_port) {
  const auto [host, port] = HORUS_TRY(HostPort::parse(host_and_port, kDefaultKdsPort));
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int code = getaddrinfo(host.c_str(), nullptr, &hints, &found); code != 0) {
    return fail(ErrorKind::unavailable, "cannot resolve {}: {}", host, gai_strerror(code));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owned(found, freeaddrinfo);
  std::vector<Endpoint> endpoints;
  for (; found != nullptr; found = found->ai_next) {
    endpoints.push_back(RawAddress(found->ai_addr, found->ai_addrlen).endpoint());
    endpoints.back().port = port;
  }
  return endpoints;
}

Result<Descriptor> start_connecting(const Endpoint& endpoint) {
  RawAddress address(endpoint);
  Descriptor descriptor = HORUS_TRY(new_socket(address.family()));
  if (connect(descriptor.get(), address.get(), address.size()) != 0 && errno != EINPROGRESS) {
    return os_failure(errno, "cannot connect");
  }
  return descriptor;
}

Result<Socket> listen_on(std::string_view host_and_port) {
  constexpr int kBacklog = 65535;  // the kernel lowers it to net.core.somaxconn
  RawAddress address(HORUS_TRY(resolve(host_and_port)).front());
  Descriptor descriptor = HORUS_TRY(new_socket(address.family()));
  switch_on(descriptor, SOL_SOCKET, SO_REUSEADDR);
  // Left to itself, the kernel would hold megabytes for each peer that stops reading.
  const int send_buffer_bytes = 64 * 1024;
  setsockopt(descriptor.get(), SOL_SOCKET, SO_SNDBUF, &send_buffer_bytes, sizeof send_buffer_bytes);
  if (bind(descriptor.get(), address.get(), address.size()) != 0 ||
      listen(descriptor.get(), kBacklog) != 0 ||
      getsockname(descriptor.get(), address.get(), &address.size()) != 0) {
    const int code = errno;
    return Error{ErrorKind::io,
                 os_failure(code, fmt::format("cannot listen on {}", host_and_port)).message};
  }
  return Socket{std::move(descriptor), address.endpoint()};
}

Result<Socket> accept_from(const Descriptor& listener) {
  RawAddress peer;
  Descriptor descriptor(accept4(listener.get(), peer.get(), &peer.size(), kSocketFlags));
  if (!descriptor.valid()) {
    return os_failure(errno == ECONNABORTED ? EAGAIN : errno, "cannot accept a connection");
  }
  return Socket{std::move(descriptor), peer.endpoint()};
}

}  // namespace horus::wire
