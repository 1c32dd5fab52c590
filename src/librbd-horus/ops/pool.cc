#include "librbd-horus/ops/pool.h"

#include <algorithm>

namespace horus {
namespace {

constexpr size_t kFailuresNamed = 10;

Status visit_if_horus(const Pool& pool, const Pool::Entry& entry,
                      const std::function<Status(const StoredImage&)>& visit) {
  if (entry.id.empty()) return {};  // RBD's format 1 has no metadata
  // Most images of a pool may be plain, and this is far cheaper than opening them.
  const Result<std::optional<std::string>> text = ImageHeaderStore(pool, entry.id).load();
  if (!text && text.error().kind == ErrorKind::not_found) return {};  // removed since the listing
  if (!text) return text.error();
  if (!text->has_value() || is_erased_header(**text)) return {};
  return visit(HORUS_TRY(StoredImage::open_by_id(pool, entry.id, OpenMode::read_only)));
}

}  // namespace

Result<std::vector<PoolFailure>> for_each_horus_image(
    const Pool& pool, const std::function<Status(const StoredImage&)>& visit) {
  std::vector<Pool::Entry> entries = HORUS_TRY(pool.images());
  std::ranges::sort(entries, {}, &Pool::Entry::name);
  std::vector<PoolFailure> failures;
  for (const Pool::Entry& entry : entries) {
    if (const Status visited = visit_if_horus(pool, entry, visit); !visited) {
      failures.push_back({{pool.name(), pool.rados_namespace(), entry.name}, visited.error()});
    }
  }
  return failures;
}

Status summarize(const std::vector<PoolFailure>& failures) {
  if (failures.empty()) return {};
  std::string text = fmt::format("{} of the pool's images failed", failures.size());
  const size_t named = std::min(failures.size(), kFailuresNamed);
  for (const PoolFailure& failure : std::span(failures).first(named)) {
    text += fmt::format(". {}: {}", failure.image.spec(), failure.error.message);
  }
  if (named < failures.size()) text += fmt::format(". And {} more", failures.size() - named);
  return Error{failures.front().error.kind, std::move(text)};
}

}  // namespace horus
