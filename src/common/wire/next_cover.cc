#include "common/wire/next_cover.h"

namespace horus::wire {
namespace {

// The block at `offset` is granted.
Range highest_granted_node(const TreeShape& shape, const Coverage& granted, uint64_t offset) {
  Range best;
  for (size_t level = shape.spans().size(); level > 0; --level) {
    const uint64_t span = shape.spans()[level - 1];
    const Range node{round_down(offset, span), round_down(offset, span) + span};
    if (!granted.contains(node)) break;
    best = node;
  }
  return best;
}

}  // namespace

std::optional<Cover> next_cover(const TreeShape& shape, const Coverage& granted, Range window,
                                uint64_t most_keys) {
  const auto piece = granted.first_in(window);
  if (!piece) return std::nullopt;
  Cover cover(shape, {highest_granted_node(shape, granted, piece->start).start,
                      highest_granted_node(shape, granted, piece->end - 1).end});
  if (cover.size() <= most_keys) return cover;
  return Cover(shape, cover.prefix(most_keys));
}

}  // namespace horus::wire
