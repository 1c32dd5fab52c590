#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/base/image_name.h"
#include "common/base/range.h"
#include "common/base/units.h"
#include "common/crypto/hash.h"
#include "common/crypto/public_key.h"
#include "common/keys/tree_shape.h"
#include "common/wire/cursor.h"

// The messages of docs/protocol.md. Views in a decoded message point into its frame.
namespace horus::wire {

inline constexpr std::string_view kProtocolName = "horus/1";
inline constexpr size_t kMaxRequestBytes = 16 * kKiB;
inline constexpr size_t kMaxReplyBytes = 4 * kMiB;
inline constexpr size_t kMaxKeysPerRequest = 1024;

// A reply has the type of its request, or is a refusal.
enum class Type : uint8_t { refusal = 0, hello = 1, open = 2, keys = 3 };

struct Frame {
  Type type = Type::refusal;
  ByteView body;
  size_t size = 0;  // with its length and type
};

// The frame at the start of `input`, or nothing if it is not whole yet. Fails as soon as its
// length shows it to be empty or above `most_bytes`.
Result<std::optional<Frame>> first_frame(ByteView input, size_t most_bytes);

enum class Code : uint8_t {
  denied = 1,
  stale = 2,
  untrusted = 3,
  unavailable = 4,
  invalid = 5,
  unsupported = 6,
  corrupt = 7,
  not_found = 8,
};
inline constexpr size_t kCodes = 8;
std::string_view code_name(Code code);

struct Refusal {
  static constexpr Type kType = Type::refusal;
  Code code = Code::unavailable;
  std::string message;
};

struct HelloRequest {
  static constexpr Type kType = Type::hello;
};

struct HelloReply {
  static constexpr Type kType = Type::hello;
  std::string client;
  UnixSeconds time = 0;
  std::vector<SealingKey> keys;
};

// Says that the holder of a long-lived key also holds this connection's certificate.
struct HolderProof {
  VerifyingKey key;
  Signature signature{};
};

struct OpenRequest {
  static constexpr Type kType = Type::open;
  ImageName image;
  Digest header{};
  Range window;
  ByteView ticket;
  std::optional<HolderProof> holder;
};

struct CoverKeys {
  TreeId tree = 0;
  Range range;
  ByteView keys;
};

struct OpenReply {
  static constexpr Type kType = Type::open;
  Digest header{};
  std::string client;
  Coverage coverage;
  std::optional<uint64_t> lifetime_ms;  // never 0
  std::vector<CoverKeys> covers;
};

struct KeysRequest {
  static constexpr Type kType = Type::keys;
  TreeId tree = 0;
  Range range;
};

struct KeysReply {
  static constexpr Type kType = Type::keys;
  ByteView keys;
};

// Each appends one whole frame.
void encode(const Refusal& message, Writer& out);
void encode(const HelloRequest& message, Writer& out);
void encode(const HelloReply& message, Writer& out);
void encode(const OpenRequest& message, Writer& out);
void encode(const OpenReply& message, Writer& out);
void encode(const KeysRequest& message, Writer& out);
void encode(const KeysReply& message, Writer& out);

// Nothing if the frame is of another type or malformed. Ranges that pass are whole blocks within
// kMaxImageBytes. Requests must be exact; replies may have fields that a later release adds.
template <typename Message>
std::optional<Message> decode(const Frame& frame);

}  // namespace horus::wire
