#include "common/wire/messages.h"

namespace horus::wire {
namespace {

constexpr size_t kLengthBytes = 4;
constexpr size_t kMaxNameBytes = 1024;

template <typename Body>
void write_frame(Type type, Writer& out, const Body& body) {
  const size_t begun = out.begin_string();
  out.number(static_cast<uint8_t>(type));
  body();
  out.end_string(begun);
}

void write_range(Range range, Writer& out) {
  out.number(range.start);
  out.number(range.end);
}

bool read_range(Reader& in, Range& range) {
  range.start = in.number<uint64_t>();
  range.end = in.number<uint64_t>();
  return range.block_aligned() && range.start <= range.end && range.end <= kMaxImageBytes;
}

// Ceph takes names as C strings, so one with a NUL would name another image.
bool read_name(Reader& in, std::string& name) {
  name = in.text();
  return name.size() <= kMaxNameBytes && name.find('\0') == std::string::npos;
}

bool read(Reader& in, Refusal& message) {
  const auto code = in.number<uint8_t>();
  message.code = code >= 1 && code <= kCodes ? Code{code} : Code::unavailable;
  message.message = in.text();
  return true;
}

bool read(Reader& in, HelloRequest& /*message*/) { return in.finished(); }

bool read(Reader& in, HelloReply& message) {
  message.client = in.text();
  message.time = static_cast<UnixSeconds>(in.number<uint64_t>());
  for (auto left = in.number<uint32_t>(); left > 0 && in.ok(); --left) {
    in.fill(message.keys.emplace_back().bytes);
  }
  return true;
}

bool read(Reader& in, OpenRequest& message) {
  ImageName& image = message.image;
  if (!read_name(in, image.pool) || !read_name(in, image.rados_namespace) ||
      !read_name(in, image.name) || image.pool.empty() || image.name.empty()) {
    return false;
  }
  in.fill(message.header);
  if (!read_range(in, message.window)) return false;
  message.ticket = in.string();
  if (Reader proof(in.string()); !proof.finished()) {
    HolderProof& holder = message.holder.emplace();
    proof.fill(holder.key.bytes);
    proof.fill(holder.signature);
    if (!proof.finished()) return false;
  }
  return in.finished();
}

bool read(Reader& in, OpenReply& message) {
  in.fill(message.header);
  message.client = in.text();
  auto coverage = Coverage::decode(in.text());
  if (!coverage) return false;
  message.coverage = *std::move(coverage);
  if (const auto lifetime_ms = in.number<uint64_t>(); lifetime_ms != 0) {
    message.lifetime_ms = lifetime_ms;
  }
  for (auto left = in.number<uint32_t>(); left > 0 && in.ok(); --left) {
    CoverKeys& cover = message.covers.emplace_back();
    cover.tree = in.number<TreeId>();
    if (!read_range(in, cover.range)) return false;
    cover.keys = in.string();
  }
  return true;
}

bool read(Reader& in, KeysRequest& message) {
  message.tree = in.number<TreeId>();
  return read_range(in, message.range) && !message.range.empty() && in.finished();
}

bool read(Reader& in, KeysReply& message) {
  message.keys = in.string();
  return true;
}

}  // namespace

Result<std::optional<Frame>> first_frame(ByteView input, size_t most_bytes) {
  // Filled in place: copying a frame whose fields were just stored stalls the processor.
  Result<std::optional<Frame>> found = std::nullopt;
  Reader in(input);
  const size_t length = in.number<uint32_t>();
  if (!in.ok()) return found;
  if (length == 0 || length > most_bytes) {
    found = fail(ErrorKind::invalid, "a frame of {} bytes is outside the limit of 1 to {}", length,
                 most_bytes);
  } else if (const ByteView content = in.bytes(length); in.ok()) {
    Frame& frame = found->emplace();
    frame.type = Type{content[0]};
    frame.body = content.subspan(1);
    frame.size = kLengthBytes + length;
  }
  return found;
}

std::string_view code_name(Code code) {
  constexpr std::array<std::string_view, kCodes> kNames = {"denied",      "stale",    "untrusted",
                                                           "unavailable", "invalid",  "unsupported",
                                                           "corrupt",     "not_found"};
  return kNames.at(static_cast<size_t>(code) - 1);
}

void encode(const Refusal& message, Writer& out) {
  write_frame(Type::refusal, out, [&] {
    out.number(static_cast<uint8_t>(message.code));
    out.text(message.message);
  });
}

void encode(const HelloRequest& /*message*/, Writer& out) {
  write_frame(Type::hello, out, [] {});
}

void encode(const HelloReply& message, Writer& out) {
  write_frame(Type::hello, out, [&] {
    out.text(message.client);
    out.number<uint64_t>(message.time);
    out.number<uint32_t>(message.keys.size());
    for (const SealingKey& key : message.keys) out.bytes(key.bytes);
  });
}

void encode(const OpenRequest& message, Writer& out) {
  write_frame(Type::open, out, [&] {
    out.text(message.image.pool);
    out.text(message.image.rados_namespace);
    out.text(message.image.name);
    out.bytes(message.header);
    write_range(message.window, out);
    out.string(message.ticket);
    const size_t proof = out.begin_string();
    if (message.holder) {
      out.bytes(message.holder->key.bytes);
      out.bytes(message.holder->signature);
    }
    out.end_string(proof);
  });
}

void encode(const OpenReply& message, Writer& out) {
  write_frame(Type::open, out, [&] {
    out.bytes(message.header);
    out.text(message.client);
    out.text(message.coverage.encode());
    out.number<uint64_t>(message.lifetime_ms.value_or(0));
    out.number<uint32_t>(message.covers.size());
    for (const CoverKeys& cover : message.covers) {
      out.number(cover.tree);
      write_range(cover.range, out);
      out.string(cover.keys);
    }
  });
}

void encode(const KeysRequest& message, Writer& out) {
  write_frame(Type::keys, out, [&] {
    out.number(message.tree);
    write_range(message.range, out);
  });
}

void encode(const KeysReply& message, Writer& out) {
  write_frame(Type::keys, out, [&] { out.string(message.keys); });
}

template <typename Message>
std::optional<Message> decode(const Frame& frame) {
  Reader in(frame.body);
  Message message;
  if (frame.type != Message::kType || !read(in, message) || !in.ok()) return std::nullopt;
  return message;
}

template std::optional<Refusal> decode(const Frame&);
template std::optional<HelloRequest> decode(const Frame&);
template std::optional<HelloReply> decode(const Frame&);
template std::optional<OpenRequest> decode(const Frame&);
template std::optional<OpenReply> decode(const Frame&);
template std::optional<KeysRequest> decode(const Frame&);
template std::optional<KeysReply> decode(const Frame&);

}  // namespace horus::wire
