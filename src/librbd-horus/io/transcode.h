#pragma once

#include "librbd-horus/io/block_codec.h"
#include "librbd-horus/io/segments.h"

// The block codec over scattered buffers. Runs of whole blocks go straight from one side to the
// other; only a block that is split between buffers, or partly wanted, is copied.
namespace horus {

// Where the stored form of `blocks` lies, in bytes from the start of that of `whole`.
Range stored_within(const Layout& layout, Range whole, Range blocks);

// Opens the logical bytes `wanted` into `plain` at `position`. `stored` is the extent of `whole`.
std::optional<BlockFault> open_scattered(const BlockCodec& codec, Range whole,
                                         StoredSegments& stored, Range wanted, PlainSegments& plain,
                                         uint64_t position);

// Seals `blocks` from `plain` at `position`. `stored` is their extent.
std::optional<BlockFault> seal_scattered(const BlockCodec& codec, TreeId tree, Range blocks,
                                         PlainSegments& plain, uint64_t position,
                                         MutableBytes stored);

// The tree that the block at logical `offset` claims. `stored` is the extent of `whole`.
std::optional<TreeId> tree_at(const BlockCodec& codec, Range whole, StoredSegments& stored,
                              uint64_t offset);

}  // namespace horus
