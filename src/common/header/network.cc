#include "common/header/network.h"

#include <arpa/inet.h>

#include "common/base/text.h"

namespace horus {
namespace {

constexpr unsigned kAddressBits = 128;
constexpr unsigned kMappedPrefixBits = 96;
constexpr size_t kMappedPrefixBytes = kMappedPrefixBits / 8;
constexpr IpAddress kMappedPrefix = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};

IpAddress masked(IpAddress address, unsigned prefix_bits) {
  for (unsigned bit = prefix_bits; bit < kAddressBits; ++bit) {
    address[bit / 8] &= ~(0x80U >> bit % 8);
  }
  return address;
}

}  // namespace

Result<Network> Network::parse(std::string_view text) {
  const size_t slash = text.find('/');
  const std::string address(text.substr(0, slash));
  const bool v6 = address.find(':') != std::string::npos;
  const unsigned skipped = v6 ? 0 : kMappedPrefixBits;
  const auto bits = slash == std::string_view::npos ? kAddressBits - skipped
                                                    : parse_decimal(text.substr(slash + 1));
  Network network;
  network.base_ = kMappedPrefix;
  if (!bits || *bits > kAddressBits - skipped ||
      inet_pton(v6 ? AF_INET6 : AF_INET, address.c_str(), &network.base_[skipped / 8]) != 1) {
    return fail(ErrorKind::invalid, "'{}' is not a network; write one like 10.1.0.0/16", text);
  }
  network.prefix_bits_ = skipped + *bits;
  network.base_ = masked(network.base_, network.prefix_bits_);
  return network;
}

bool Network::contains(const IpAddress& address) const {
  return masked(address, prefix_bits_) == base_;
}

std::string Network::to_string() const {
  const bool v4 = masked(base_, kMappedPrefixBits) == kMappedPrefix;
  std::array<char, INET6_ADDRSTRLEN> text{};
  inet_ntop(v4 ? AF_INET : AF_INET6, &base_[v4 ? kMappedPrefixBytes : 0], text.data(), text.size());
  return fmt::format("{}/{}", text.data(), prefix_bits_ - (v4 ? kMappedPrefixBits : 0));
}

}  // namespace horus
