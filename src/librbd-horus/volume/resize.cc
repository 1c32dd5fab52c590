#include <cerrno>

#include "common/base/units.h"
#include "librbd-horus/volume/parts.h"

// The image beneath is a group longer than its blocks, and its last block is stored whole. So a
// shrink leaves data past the logical end, which a later grow would bring back. It is cleared after
// the shrink, so that a refused one loses nothing; and again before a grow, in case the shrink
// crashed or was made by stock `rbd`.
namespace horus {
namespace {

Result<bool> holds_data(BlockStore& blocks, StoredExtent extent) {
  Bytes stored(extent.length);
  HORUS_TRY(read_stored(blocks, extent.offset, stored));
  return !all_zero(stored);
}

// The blocks wholly past the end. Needs no key.
Status clear_tail(const StoredImage& image, const Layout& layout, DataPath& path) {
  const StoredOffset end = HORUS_TRY(image.size());
  const uint64_t blocks = round_up(layout.logical_size(end), kBlockBytes) / kBlockBytes;
  const StoredOffset start = layout.position(blocks);
  if (start >= end) return {};
  const StoredExtent tail{start, to_bytes(end) - to_bytes(start)};
  if (!HORUS_TRY(holds_data(image.blocks(), tail))) return {};
  // If someone else has just grown the image, the data is new.
  if (HORUS_TRY(image.size()) != end) return {};
  HORUS_TRY(zero_stored(image.blocks(), tail));
  return ceph_status(path.run({.op = Op::flush, .privileged = true}), "cannot flush");
}

// Whether the bytes from `size` to the end of its block are zeros.
Result<bool> sliver_is_clear(DataPath& path, uint64_t size) {
  Bytes sliver(round_up(size, kBlockBytes) - size);
  const iovec buffer{sliver.data(), sliver.size()};
  const int64_t result =
      path.run({.op = Op::read, .offset = size, .length = sliver.size(), .data = {&buffer, 1}});
  if (result < 0) return os_failure(static_cast<int>(result), "cannot read the last block");
  return all_zero(sliver);
}

Status clear_sliver(VolumeGate& gate, DataPath& path, uint64_t size) {
  const uint64_t end = round_up(size, kBlockBytes);
  gate.set_least_size(end);
  const auto restore = [&path](VolumeGate* raised) {
    raised->set_least_size(0);
    path.wake();
  };
  const std::unique_ptr<VolumeGate, decltype(restore)> restorer(&gate, restore);
  if (HORUS_TRY(sliver_is_clear(path, size))) return {};
  int64_t result = path.run({.op = Op::zero, .offset = size, .length = end - size});
  if (result >= 0) result = path.run({.op = Op::flush, .keeps_error = true});
  return ceph_status(result, "cannot clear the end of the last block");
}

// Whether `size` falls inside a block that is not a hole.
Result<bool> splits_data(const StoredImage& image, const Layout& layout, uint64_t size) {
  if (size % kBlockBytes == 0) return false;
  return holds_data(image.blocks(),
                    {layout.position(size / kBlockBytes), layout.stored_block_bytes()});
}

}  // namespace

Status Volume::resize(uint64_t size, const std::function<Status(StoredOffset)>& resize_stored) {
  Parts& parts = *parts_;
  if (parts.gate.read_only()) return os_failure(EROFS, "cannot resize");
  if (size > kMaxImageBytes) {
    return fail(ErrorKind::invalid, "a Horus image holds at most {}", format_size(kMaxImageBytes));
  }
  const auto resize_beneath = [&] {
    const StoredOffset stored = parts.layout.stored_size(size);
    return resize_stored ? resize_stored(stored) : parts.image.resize(stored);
  };
  const std::lock_guard lock(parts.resize_mutex);
  const uint64_t before = HORUS_TRY(this->size());

  if (size >= before) {
    HORUS_TRY(clear_tail(parts.image, parts.layout, parts.path));
    // Growing must work without the last block's key. Only a stock shrink leaves data there.
    if (has_keys() && HORUS_TRY(splits_data(parts.image, parts.layout, before))) {
      static_cast<void>(clear_sliver(parts.gate, parts.path, before));
    }
    HORUS_TRY(resize_beneath());
    HORUS_TRY(this->size());
    return {};
  }

  bool splits = false;
  HORUS_TRY(run_quiesced([&]() -> Status {
    splits = HORUS_TRY(splits_data(parts.image, parts.layout, size));
    if (splits && !parts.gate.may_write(Range{size, size + 1}.widen_to_blocks())) {
      return fail(ErrorKind::denied,
                  "shrinking to {} bytes cuts through a block, which needs its key; give "
                  "credentials, or choose a multiple of 4K",
                  size);
    }
    HORUS_TRY(resize_beneath());
    return clear_tail(parts.image, parts.layout, parts.path);
  }));
  return splits ? clear_sliver(parts.gate, parts.path, size) : Status();
}

}  // namespace horus
