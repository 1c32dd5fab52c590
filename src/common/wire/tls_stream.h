#pragma once

#include "common/wire/socket.h"
#include "common/wire/tls_context.h"

struct bio_st;

namespace horus::wire {

// One TLS connection over a non-blocking socket. No call waits, and none raises SIGPIPE.
//
// Whatever is to be sent, a handshake's messages and alerts too, is encrypted into a queue, and
// leaves only by `flush`. So no plaintext lingers behind a slow peer, and a server can record what
// it is about to hand out before any of it has left.
//
// A failure is `denied` if either side refused the other's certificate, and else `unavailable`.
class TlsStream {
 public:
  TlsStream(TlsContext context, Descriptor socket);
  TlsStream(const TlsStream&) = delete;
  TlsStream& operator=(const TlsStream&) = delete;
  ~TlsStream();

  // True once done. Until then: flush, wait for input, and call again.
  Result<bool> handshake();
  // After the handshake. A client learns whether it was accepted only at its first read.
  [[nodiscard]] const Certificate& peer() const;
  [[nodiscard]] bool peer_passes(const TlsContext& context) const;

  // The number of bytes; 0 means wait for input.
  Result<size_t> read(MutableBytes out);
  // Whether a read may succeed although the socket has nothing more.
  [[nodiscard]] bool has_buffered_input() const;
  Status write(ByteView data);
  // True once the queue is empty.
  Result<bool> flush();
  [[nodiscard]] size_t queued_bytes() const { return queue_.size(); }

  [[nodiscard]] int fd() const { return socket_.get(); }
  // Whether the peer ended the connection because our certificate is revoked.
  [[nodiscard]] bool told_revoked() const { return told_revoked_; }

 private:
  static int enqueue(bio_st* sink, const char* data, int size) noexcept;
  // Success if the call that returned `code` only needs more input.
  Status explain(int code);

  TlsContext context_;
  Descriptor socket_;
  PeerCheck check_;
  ssl_st* connection_;
  Bytes queue_;
  size_t sent_ = 0;
  size_t handshake_messages_ = 0;  // received
  bool told_revoked_ = false;
};

}  // namespace horus::wire
