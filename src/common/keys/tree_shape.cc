#include "common/keys/tree_shape.h"

#include "common/base/text.h"
#include "common/base/units.h"

namespace horus {

TreeShape::TreeShape()
    : spans_{1024 * 1024 * kGiB, 16384 * kGiB, 256 * kGiB, 4 * kGiB,
             128 * kMiB,         4 * kMiB,     128 * kKiB, kBlockBytes} {}

Result<TreeShape> TreeShape::make(std::vector<uint64_t> spans) {
  if (spans.empty() || spans.back() != kBlockBytes) {
    return fail(ErrorKind::invalid, "a tree's spans must end at 4K, like 1G,4M,64K,4K");
  }
  if (spans.size() > kMaxTreeLevels || spans.front() > kMaxImageBytes) {
    return fail(ErrorKind::invalid, "a tree has at most {} levels, and spans of at most 1E",
                kMaxTreeLevels);
  }
  for (size_t i = spans.size() - 1; i > 0; --i) {
    if (spans[i - 1] <= spans[i] || spans[i - 1] % spans[i] != 0) {
      return fail(ErrorKind::invalid,
                  "each span of a tree must be a larger multiple of the next, but {} is before {}",
                  format_size(spans[i - 1]), format_size(spans[i]));
    }
  }
  return TreeShape(std::move(spans));
}

Result<TreeShape> TreeShape::parse(std::string_view text) {
  std::vector<uint64_t> spans;
  for (const std::string_view span : split(text, ',')) spans.push_back(HORUS_TRY(parse_size(span)));
  return make(std::move(spans));
}

std::string TreeShape::to_string() const {
  std::vector<std::string> parts;
  parts.reserve(spans_.size());
  for (const uint64_t span : spans_) parts.push_back(format_size(span));
  return join(parts, ",");
}

}  // namespace horus
