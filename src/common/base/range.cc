#include "common/base/range.h"

#include "common/base/result.h"
#include "common/base/text.h"

namespace horus {
namespace {

bool well_formed(Range range) { return range.block_aligned() && range.end <= kMaxImageBytes; }

bool well_formed(const Stride& stride) {
  return well_formed(stride.within) && well_formed(Range{stride.chunk, stride.period}) &&
         stride.chunk > 0 && stride.chunk <= stride.period;
}

std::optional<Range> first_piece(const Stride& stride, Range window) {
  window = window.clip(stride.within);
  if (window.empty()) return std::nullopt;
  uint64_t start = window.start - (window.start - stride.within.start) % stride.period;
  if (start + stride.chunk <= window.start) start += stride.period;
  const Range piece = window.clip({start, start + stride.chunk});
  return piece.empty() ? std::nullopt : std::optional(piece);
}

// How far the chunks of `b` start after those of `a`. Both have the same period.
uint64_t phase(const Stride& a, const Stride& b) {
  return (b.within.start % a.period + a.period - a.within.start % a.period) % a.period;
}

bool may_overlap(const Stride& a, const Stride& b) {
  if (!a.within.overlaps(b.within)) return false;
  return a.period != b.period || phase(a, b) < a.chunk || phase(b, a) < b.chunk;
}

bool surely_contains(const Stride& a, const Stride& b) {
  return a.period == b.period && a.within.contains(b.within) && phase(a, b) + b.chunk <= a.chunk;
}

// The first of the sorted `ranges` that ends after `offset`.
auto first_ending_after(const std::vector<Range>& ranges, uint64_t offset) {
  return std::partition_point(ranges.begin(), ranges.end(),
                              [&](Range range) { return range.end <= offset; });
}

std::optional<Range> decode_range(std::string_view text) {
  const size_t dots = text.find("..");
  if (dots == std::string_view::npos) return std::nullopt;
  const auto start = parse_decimal(text.substr(0, dots));
  const auto end = parse_decimal(text.substr(dots + 2));
  if (!start || !end || *start >= *end || !well_formed(Range{*start, *end})) return std::nullopt;
  return Range{*start, *end};
}

}  // namespace

void Coverage::add(Range range) {
  if (range.empty()) return;
  HORUS_CHECK(well_formed(range));
  const auto first = first_ending_after(ranges_, range.start == 0 ? 0 : range.start - 1);
  auto last = first;
  for (; last != ranges_.end() && last->start <= range.end; ++last) {
    range = {std::min(range.start, last->start), std::max(range.end, last->end)};
  }
  ranges_.insert(ranges_.erase(first, last), range);
}

void Coverage::add(Stride stride) {
  if (stride.within.empty()) return;
  HORUS_CHECK(well_formed(stride));
  if (stride.chunk == stride.period) {
    add(stride.within);
    return;
  }
  const auto at = std::lower_bound(strides_.begin(), strides_.end(), stride);
  if (at == strides_.end() || *at != stride) strides_.insert(at, stride);
}

void Coverage::add(const Coverage& other) {
  if (&other == this) return;
  for (const Range range : other.ranges_) add(range);
  for (const Stride& stride : other.strides_) add(stride);
}

std::optional<Range> Coverage::first_in(Range window) const {
  std::optional<Range> best;
  const auto at = first_ending_after(ranges_, window.start);
  if (at != ranges_.end() && at->overlaps(window)) best = at->clip(window);
  for (const Stride& stride : strides_) {
    const auto piece = first_piece(stride, window);
    if (!piece) continue;
    if (!best || piece->start < best->start ||
        (piece->start == best->start && piece->end > best->end)) {
      best = piece;
    }
  }
  return best;
}

bool Coverage::contains(Range range) const {
  // Strides that together leave no gap would otherwise be walked chunk by chunk for ever.
  constexpr size_t kMaxPieces = size_t{1} << 16;
  for (size_t pieces = 0; !range.empty(); ++pieces) {
    const auto piece = first_in(range);
    if (!piece || piece->start != range.start || pieces == kMaxPieces) return false;
    range.start = piece->end;
  }
  return true;
}

bool Coverage::contains(const Coverage& other) const {
  const auto has_range = [&](Range range) { return contains(range); };
  const auto has_stride = [&](const Stride& theirs) {
    return contains(theirs.within) ||
           std::any_of(strides_.begin(), strides_.end(),
                       [&](const Stride& ours) { return surely_contains(ours, theirs); });
  };
  return std::all_of(other.ranges_.begin(), other.ranges_.end(), has_range) &&
         std::all_of(other.strides_.begin(), other.strides_.end(), has_stride);
}

bool Coverage::overlaps(const Coverage& other) const {
  for (const Range range : other.ranges_) {
    if (overlaps(range)) return true;
  }
  for (const Stride& theirs : other.strides_) {
    for (const Range range : ranges_) {
      if (first_piece(theirs, range)) return true;
    }
    for (const Stride& ours : strides_) {
      if (may_overlap(ours, theirs)) return true;
    }
  }
  return false;
}

std::string Coverage::encode() const {
  std::vector<std::string> parts;
  parts.reserve(ranges_.size() + strides_.size());
  for (const Range range : ranges_) parts.push_back(fmt::format("{}..{}", range.start, range.end));
  for (const Stride& s : strides_) {
    parts.push_back(fmt::format("{}..{}/{}/{}", s.within.start, s.within.end, s.chunk, s.period));
  }
  return parts.empty() ? "-" : join(parts, ",");
}

std::optional<Coverage> Coverage::decode(std::string_view text) {
  Coverage coverage;
  if (text == "-") return coverage;
  // Parts must come in order, so that each is appended and decoding takes linear time.
  for (const std::string_view part : split(text, ',')) {
    const auto fields = split(part, '/');
    const auto range = fields.empty() ? std::nullopt : decode_range(fields[0]);
    if (!range) return std::nullopt;
    if (fields.size() == 1) {
      if (!coverage.ranges_.empty() && coverage.ranges_.back().end >= range->start) return {};
      coverage.add(*range);
      continue;
    }
    if (fields.size() != 3) return std::nullopt;
    const Stride stride{*range, parse_decimal(fields[1]).value_or(0),
                        parse_decimal(fields[2]).value_or(0)};
    if (!well_formed(stride) || stride.chunk == stride.period) return std::nullopt;
    if (!coverage.strides_.empty() && coverage.strides_.back() >= stride) return std::nullopt;
    coverage.add(stride);
  }
  if (coverage.encode() != text) return std::nullopt;
  return coverage;
}

}  // namespace horus
