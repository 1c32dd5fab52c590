#pragma once

#include <functional>

#include "common/base/bytes.h"
#include "librbd-horus/io/layout.h"

namespace horus {

// The image beneath, as stored bytes. Thread-safe.
class BlockStore {
 public:
  // 0, or a negative errno. It runs once, on any thread, perhaps before the call returns. It must
  // not block, as it may be on librbd's callback thread. Buffers stay valid until it runs.
  using Done = std::function<void(int)>;

  BlockStore() = default;
  BlockStore(const BlockStore&) = delete;
  BlockStore& operator=(const BlockStore&) = delete;
  virtual ~BlockStore() = default;

  // Fills all of `out`, or fails. `op_flags` are librados' LIBRADOS_OP_FLAG_* hints.
  virtual void read(StoredOffset offset, MutableBytes out, int op_flags, Done done) = 0;
  virtual void write(StoredOffset offset, ByteView data, int op_flags, Done done) = 0;
  // Byte-exact, and frees space where it can.
  virtual void zero(StoredExtent extent, int op_flags, Done done) = 0;
  virtual void flush(Done done) = 0;

  // These block.
  virtual Result<StoredOffset> size() = 0;
  // Visits, in order, extents within `extent` that may hold data, a parent's included.
  virtual Status allocated(StoredExtent extent,
                           const std::function<Status(StoredExtent)>& visit) = 0;
};

}  // namespace horus
