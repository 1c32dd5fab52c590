#include "librbd-horus/ops/chunk_copier.h"

#include <array>

#include "common/base/units.h"
#include "librbd-horus/ops/chunks.h"

namespace horus {
namespace {

constexpr uint64_t kLeastChunkBytes = 4 * kMiB;
// Of stored bytes, over all workers. The plaintext and librbd's copies take three times more.
constexpr uint64_t kBytesInFlight = 32 * kMiB;
// A shorter hole is stored as zeros, which read the same, rather than split a write.
constexpr uint64_t kLeastHoleBytes = 512 * kKiB;

uint64_t stored_chunk_bytes(const Striping& striping) {
  const uint64_t object_set = striping.object_bytes * striping.count;
  return std::min(round_up(kLeastChunkBytes, object_set), kBytesInFlight);
}

}  // namespace

Result<std::unique_ptr<ChunkCopier>> ChunkCopier::make(Source& source, const StoredImage& image,
                                                       const Draft& draft) {
  std::unique_ptr<ChunkCopier> copier(new ChunkCopier(
      source, image, draft.fields(), stored_chunk_bytes(HORUS_TRY(image.striping()))));
  const TreeEntry& tree = draft.fields().write_tree();
  HORUS_TRY(copier->keys_.add_root(tree.id, tree.shape, draft.contents().roots.at(tree.id)));
  return copier;
}

ChunkCopier::ChunkCopier(Source& source, const StoredImage& image, const Header& header,
                         uint64_t stored_bytes)
    : source_(&source),
      image_(&image),
      tree_(header.write_tree().id),
      keys_(header.cipher),
      codec_(Layout(header), keys_, tree_),
      chunk_bytes_(stored_bytes / header.layout.group_bytes * codec_.layout().blocks_per_group() *
                   kBlockBytes),
      buffers_(kBytesInFlight / stored_bytes) {}

Status ChunkCopier::copy(size_t worker, uint64_t chunk) {
  HORUS_TRY(load(buffers_[worker], range_of(chunk)));
  return store(buffers_[worker], range_of(chunk));
}

Status ChunkCopier::mend(size_t worker, uint64_t chunk) {
  const Range range = range_of(chunk);
  HORUS_TRY(load(buffers_[worker], range));
  if (HORUS_TRY(matches(buffers_[worker], range))) return {};
  HORUS_TRY(zero_stored(image_->blocks(), codec_.layout().extent(range)));
  HORUS_TRY(flush_stored(image_->blocks()));
  return store(buffers_[worker], range);
}

Status ChunkCopier::verify(size_t worker, uint64_t chunk) {
  const Range range = range_of(chunk);
  HORUS_TRY(load(buffers_[worker], range));
  if (HORUS_TRY(matches(buffers_[worker], range))) return {};
  return fail(ErrorKind::corrupt, "the copy differs from the source in {}", format_range(range));
}

Range ChunkCopier::range_of(uint64_t chunk) const {
  return Range{chunk * chunk_bytes_, (chunk + 1) * chunk_bytes_}.clip({0, source_->size()});
}

Status ChunkCopier::load(Buffers& buffers, Range range) {
  buffers.plain.resize(range.widen_to_blocks().size());
  std::ranges::fill(MutableBytes(buffers.plain).subspan(range.size()), 0);
  buffers.stored.resize(codec_.layout().extent(range).length);
  return source_->read(range.start, MutableBytes(buffers.plain).first(range.size()));
}

Status ChunkCopier::store(Buffers& buffers, Range range) {
  const Layout& layout = codec_.layout();
  const uint64_t origin = to_bytes(layout.extent(range).offset);
  // Takes a range counted from the chunk's start.
  const auto stored_part = [&](Range part) {
    const StoredExtent extent = layout.extent({range.start + part.start, range.start + part.end});
    return MutableBytes(buffers.stored).subspan(to_bytes(extent.offset) - origin, extent.length);
  };
  const auto write = [&](Range part) {
    const StoredOffset offset = layout.position((range.start + part.start) / kBlockBytes);
    return part.empty() ? Status() : write_stored(image_->blocks(), offset, stored_part(part));
  };

  Range unwritten;
  for (const Range run : data_runs(buffers.plain, 1)) {
    if (unwritten.empty() || run.start - unwritten.end >= kLeastHoleBytes) {
      HORUS_TRY(write(unwritten));
      unwritten = {run.start, run.start};
    }
    std::ranges::fill(stored_part({unwritten.end, run.start}), 0);
    const ByteView plain = ByteView(buffers.plain).subspan(run.start, run.size());
    const uint64_t block = (range.start + run.start) / kBlockBytes;
    if (const auto fault = codec_.seal(tree_, block, plain, stored_part(run))) {
      return fault->to_error();
    }
    unwritten.end = run.end;
  }
  return write(unwritten);
}

Result<bool> ChunkCopier::matches(Buffers& buffers, Range range) {
  const Layout& layout = codec_.layout();
  const StoredOffset origin = layout.extent(range).offset;
  HORUS_TRY(read_stored(image_->blocks(), origin, buffers.stored));
  std::array<uint8_t, 16 * kBlockBytes> opened{};
  for (uint64_t done = 0; done < buffers.plain.size(); done += opened.size()) {
    const ByteView wanted = ByteView(buffers.plain).subspan(done);
    const MutableBytes found = MutableBytes(opened).first(std::min(opened.size(), wanted.size()));
    const StoredExtent extent =
        layout.extent({range.start + done, range.start + done + found.size()});
    const ByteView stored =
        ByteView(buffers.stored).subspan(to_bytes(extent.offset) - to_bytes(origin), extent.length);
    if (codec_.open((range.start + done) / kBlockBytes, stored, found)) return false;
    if (!std::equal(found.begin(), found.end(), wanted.begin())) return false;
  }
  return true;
}

}  // namespace horus
