#include "librbd-horus/io/transcode.h"

#include <array>

namespace horus {
namespace {

using StoredBlock = std::array<uint8_t, kGcmStoredBlockBytes>;

uint64_t stored_start(const Layout& layout, Range whole, uint64_t offset) {
  return to_bytes(layout.position(offset / kBlockBytes)) -
         to_bytes(layout.position(whole.start / kBlockBytes));
}

// One stored block, by way of `spare` if it is split between buffers.
ByteView one_block(const Layout& layout, StoredSegments& stored, uint64_t start,
                   StoredBlock& spare) {
  const size_t size = layout.stored_block_bytes();
  if (const ByteView part = stored.at(start); part.size() >= size) return part.first(size);
  stored.gather(start, {spare.data(), size});
  return {spare.data(), size};
}

// The logical size of the blocks from `offset` on that lie whole, with any padding, in `bytes`.
uint64_t run_within(const Layout& layout, uint64_t offset, uint64_t bytes) {
  const uint64_t end = to_bytes(layout.position(offset / kBlockBytes)) + bytes;
  const uint64_t cut = layout.blocks_touching({StoredOffset{end}, 1}).start;
  const bool padding_cut = to_bytes(layout.position(cut / kBlockBytes)) > end;
  return cut - offset - (padding_cut ? kBlockBytes : 0);
}

}  // namespace

Range stored_within(const Layout& layout, Range whole, Range blocks) {
  return {stored_start(layout, whole, blocks.start), stored_start(layout, whole, blocks.end)};
}

std::optional<BlockFault> open_scattered(const BlockCodec& codec, Range whole,
                                         StoredSegments& stored, Range wanted, PlainSegments& plain,
                                         uint64_t position) {
  const Layout& layout = codec.layout();
  Scratch partial;
  for (uint64_t offset = wanted.start; offset < wanted.end;) {
    const uint64_t block = offset / kBlockBytes;
    const uint64_t skipped = offset % kBlockBytes;
    const uint64_t start = stored_start(layout, whole, offset);
    const MutableBytes out = plain.at(position + offset - wanted.start);
    const uint64_t room =
        skipped != 0 ? 0 : round_down(std::min(out.size(), wanted.end - offset), kBlockBytes);

    ByteView in = stored.at(start);
    uint64_t run = room;
    if (room > 0 && layout.extent({offset, offset + room}).length > in.size()) {
      run = run_within(layout, offset, in.size());
    }
    StoredBlock spare;  // NOLINT(*-member-init): written before it is read
    in = run > 0 ? in.first(layout.extent({offset, offset + run}).length)
                 : one_block(layout, stored, start, spare);

    if (room > 0) {
      run = std::max(run, kBlockBytes);
      if (auto fault = codec.open(block, in, out.first(run))) return fault;
    } else {
      if (auto fault = codec.open(block, in, partial.resize(kBlockBytes))) return fault;
      run = std::min(kBlockBytes - skipped, wanted.end - offset);
      plain.scatter(position + offset - wanted.start, partial.bytes().subspan(skipped, run));
    }
    offset += run;
  }
  return std::nullopt;
}

std::optional<BlockFault> seal_scattered(const BlockCodec& codec, TreeId tree, Range blocks,
                                         PlainSegments& plain, uint64_t position,
                                         MutableBytes stored) {
  Scratch gathered;
  for (uint64_t offset = blocks.start; offset < blocks.end;) {
    const uint64_t from = position + offset - blocks.start;
    ByteView run = plain.at(from);
    run = run.first(round_down(std::min(run.size(), blocks.end - offset), kBlockBytes));
    if (run.empty()) {
      plain.gather(from, gathered.resize(kBlockBytes));
      run = gathered.bytes();
    }
    const Range out = stored_within(codec.layout(), blocks, {offset, offset + run.size()});
    if (auto fault =
            codec.seal(tree, offset / kBlockBytes, run, stored.subspan(out.start, out.size()))) {
      return fault;
    }
    offset += run.size();
  }
  return std::nullopt;
}

std::optional<TreeId> tree_at(const BlockCodec& codec, Range whole, StoredSegments& stored,
                              uint64_t offset) {
  StoredBlock spare;  // NOLINT(*-member-init): written before it is read
  const Layout& layout = codec.layout();
  return codec.tree_of(one_block(layout, stored, stored_start(layout, whole, offset), spare));
}

}  // namespace horus
