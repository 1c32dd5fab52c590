// The load generator behind bench/run kds, and the bare TLS echo server that the KDS is measured
// against. Both are one thread around epoll, with as little else as can be.

#include <sys/epoll.h>
#include <sys/socket.h>

#include <chrono>
#include <cstdio>
#include <map>
#include <random>

#include "common/base/exit_status.h"
#include "common/base/file.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "common/header/header.h"
#include "common/wire/messages.h"
#include "common/wire/tls_stream.h"

namespace horus {
namespace {

using Clock = std::chrono::steady_clock;
using Words = std::vector<std::string>;

constexpr const char* kUsage = R"(usage: horus-bench-kds echo-server ADDRESS IDENTITY CA
       horus-bench-kds keys ADDRESS CONNECTIONS DEPTH MILLISECONDS IDENTITY CA HEADER-FILE
       horus-bench-kds http ADDRESS CONNECTIONS 1 MILLISECONDS REQUEST-FILE
Each connection sends DEPTH requests, and then waits for their replies. 'keys' asks for the keys of
random 4M ranges in the first 1T of the image, from a KDS or from the echo server.
)";

class Poller {
 public:
  void add(int fd) const {
    epoll_event event{.events = EPOLLIN, .data = {.fd = fd}};
    HORUS_CHECK(epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd, &event) == 0);
  }
  std::span<const epoll_event> wait() {
    const int count = epoll_wait(epoll_.get(), events_.data(), std::ssize(events_), 100);
    return std::span(events_).first(std::max(count, 0));
  }

 private:
  Descriptor epoll_{epoll_create1(EPOLL_CLOEXEC)};
  std::array<epoll_event, 256> events_{};
};

// Messages are small, so a send that blocks is rare enough to spin on.
Status send_all(wire::TlsStream& stream) {
  while (!HORUS_TRY(stream.flush())) {
  }
  return {};
}

// A TLS connection that hands out whole frames.
class Peer {
 public:
  Peer(const wire::TlsContext& context, Descriptor socket) : stream_(context, std::move(socket)) {}

  // Calls `visit` with each frame that has arrived, and its bytes.
  template <typename Visit>
  Status receive(const Visit& visit) {
    if (!ready_) {
      ready_ = HORUS_TRY(stream_.handshake());
      HORUS_TRY(send_all(stream_));
      if (!ready_) return {};
    }
    static Bytes chunk(16 * kKiB);
    for (size_t count = 0; (count = HORUS_TRY(stream_.read(chunk))) > 0;) {
      input_.insert(input_.end(), chunk.data(), chunk.data() + count);
      if (!stream_.has_buffered_input()) break;
    }
    ByteView rest = input_;
    while (const auto frame = HORUS_TRY(wire::first_frame(rest, wire::kMaxReplyBytes))) {
      HORUS_TRY(visit(*frame, rest.first(frame->size)));
      rest = rest.subspan(frame->size);
    }
    input_.erase(input_.begin(), input_.end() - std::ssize(rest));
    return {};
  }

  Status send(ByteView frames) {
    HORUS_TRY(stream_.write(frames));
    return send_all(stream_);
  }
  [[nodiscard]] bool ready() const { return ready_; }

  size_t awaited = 0;

 private:
  wire::TlsStream stream_;
  bool ready_ = false;
  Bytes input_;
};

Status serve_echo(const Words& words) {
  const auto context = HORUS_TRY(wire::TlsContext::for_server(
      HORUS_TRY(load_identity(words[2])), HORUS_TRY(load_certificates(words[3])), {}));
  const wire::Socket listener = HORUS_TRY(wire::listen_on(words[1]));
  Poller poller;
  poller.add(listener.descriptor.get());
  std::map<int, Peer> peers;
  for (wire::Writer out;;) {
    for (const epoll_event& event : poller.wait()) {
      if (const auto found = peers.find(int{event.data.fd}); found != peers.end()) {
        out.clear();
        const Status received = found->second.receive([&](const wire::Frame&, ByteView bytes) {
          out.bytes(bytes);
          return Status();
        });
        if (!received || !found->second.send(out.view())) peers.erase(found);
      } else if (auto socket = wire::accept_from(listener.descriptor)) {
        const int fd = socket->descriptor.get();
        poller.add(fd);
        peers.try_emplace(fd, context, std::move(socket->descriptor));
      }
    }
  }
}

struct Load {
  wire::Endpoint server;
  uint64_t connections = 0;
  uint64_t depth = 0;
  std::chrono::milliseconds duration{};
};

// Tells the caller that set-up is over, and later what was done since, so that it can take the
// server's processor time at both moments.
class Stopwatch {
 public:
  explicit Stopwatch(const Load& load) : duration_(load.duration) {
    std::puts("started");
    std::fflush(stdout);
  }
  // A turn that stalls goes on to its first answer, so that it has a ratio.
  [[nodiscard]] bool running(uint64_t answered) const {
    return answered == 0 || Clock::now() < start_ + duration_;
  }
  void report(uint64_t requests) const {
    fmt::print(R"({{"requests": {}, "seconds": {}}})"
               "\n",
               requests, std::chrono::duration<double>(Clock::now() - start_).count());
    std::fflush(stdout);
  }

 private:
  std::chrono::milliseconds duration_;
  Clock::time_point start_ = Clock::now();
};

class FrameLoad {
 public:
  FrameLoad(const Load& load, SignedHeader header) : load_(load), header_(std::move(header)) {}

  Status run(const wire::TlsContext& context) {
    HORUS_TRY(connect(context));
    const Stopwatch stopwatch(load_);
    uint64_t answered = 0;
    for (auto& [fd, peer] : peers_) HORUS_TRY(ask(peer));
    while (stopwatch.running(answered)) {
      for (const epoll_event& event : poller_.wait()) {
        Peer& peer = peers_.at(int{event.data.fd});
        answered += HORUS_TRY(take_replies(peer));
        if (peer.awaited == 0) HORUS_TRY(ask(peer));
      }
    }
    stopwatch.report(answered);
    return {};
  }

 private:
  Status connect(const wire::TlsContext& context) {
    wire::Writer open;
    encode(wire::OpenRequest{header_->image, header_.digest()}, open);
    while (peers_.size() < load_.connections) {
      Descriptor socket = HORUS_TRY(wire::start_connecting(load_.server));
      const int fd = socket.get();
      poller_.add(fd);
      Peer& peer = peers_.try_emplace(fd, context, std::move(socket)).first->second;
      for (HORUS_TRY(take_replies(peer)); !peer.ready(); HORUS_TRY(take_replies(peer))) {
        poller_.wait();
      }
      HORUS_TRY(peer.send(open.view()));
      for (peer.awaited = 1; peer.awaited > 0; HORUS_TRY(take_replies(peer))) poller_.wait();
    }
    return {};
  }

  static Result<size_t> take_replies(Peer& peer) {
    const size_t before = peer.awaited;
    HORUS_TRY(peer.receive([&](const wire::Frame& frame, ByteView) -> Status {
      if (frame.type == wire::Type::refusal) {
        return fail(ErrorKind::io, "refused: {}",
                    wire::decode<wire::Refusal>(frame).value_or(wire::Refusal{}).message);
      }
      --peer.awaited;
      return {};
    }));
    return before - peer.awaited;
  }

  Status ask(Peer& peer) {
    constexpr uint64_t kSpan = 4 * kMiB;
    requests_.clear();
    for (peer.awaited = 0; peer.awaited < load_.depth; ++peer.awaited) {
      const uint64_t start = random_() % (1024 * kGiB / kSpan) * kSpan;
      encode(wire::KeysRequest{header_->write_tree().id, {start, start + kSpan}}, requests_);
    }
    return peer.send(requests_.view());
  }

  Load load_;
  SignedHeader header_;
  Poller poller_;
  std::map<int, Peer> peers_;
  wire::Writer requests_;
  std::mt19937_64 random_;
};

// Vault's replies are one small JSON line each, so one that ends with "}\n" is whole.
Status load_http(const Load& load, const std::string& request) {
  Poller poller;
  std::map<int, std::pair<Descriptor, std::string>> peers;
  const auto ask = [&](int fd) {
    while (send(fd, request.data(), request.size(), MSG_NOSIGNAL) < 0 && errno == EAGAIN) {
    }
  };
  while (peers.size() < load.connections) {
    Descriptor socket = HORUS_TRY(wire::start_connecting(load.server));
    poller.add(socket.get());
    ask(socket.get());
    peers.try_emplace(socket.get(), std::move(socket), "");
  }
  const Stopwatch stopwatch(load);
  uint64_t answered = 0;
  for (std::string chunk(4 * kKiB, '\0'); stopwatch.running(answered);) {
    for (const epoll_event& event : poller.wait()) {
      auto& [socket, reply] = peers.at(int{event.data.fd});
      const ssize_t count = recv(socket.get(), chunk.data(), chunk.size(), 0);
      if (count <= 0) return fail(ErrorKind::unavailable, "the server hung up");
      if (!reply.append(chunk, 0, count).ends_with("}\n")) continue;
      if (!reply.starts_with("HTTP/1.1 200")) return fail(ErrorKind::io, "refused: {}", reply);
      reply.clear();
      ++answered;
      ask(socket.get());
    }
  }
  stopwatch.report(answered);
  return {};
}

Status run(const Words& words) {
  const std::string mode = words.empty() ? "" : words[0];
  if (mode == "echo-server" && words.size() == 4) return serve_echo(words);
  const bool framed = mode == "keys" && words.size() == 8;
  const auto number = [&](size_t at) { return parse_decimal(words[at]).value_or(0); };
  if ((!framed && (mode != "http" || words.size() != 6)) || number(2) == 0 || number(3) == 0) {
    std::fputs(kUsage, stderr);
    return fail(ErrorKind::invalid, "wrong arguments");
  }
  const Load load{HORUS_TRY(wire::resolve(words[1])).front(), number(2), number(3),
                  std::chrono::milliseconds(number(4))};
  const SecretBytes file = HORUS_TRY(read_file(words.back(), kMaxHeaderBytes));
  std::string content(text_of(file.expose()));
  if (!framed) return load_http(load, content);
  const auto context = HORUS_TRY(wire::TlsContext::for_client(
      HORUS_TRY(load_identity(words[5])), HORUS_TRY(load_certificates(words[6]))));
  return FrameLoad(load, HORUS_TRY(SignedHeader::parse(std::move(content)))).run(context);
}

}  // namespace
}  // namespace horus

int main(int count, char** words) {
  const horus::Status status = horus::run({words + 1, words + count});
  if (status) return 0;
  horus::log::error("{}", status.error().message);
  return horus::exit_status(status.error().kind);
}
