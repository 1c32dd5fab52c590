#include "kds/deriver.h"

namespace horus::kds {
namespace {

// A range that is exactly one node is its own cover, and needs none of Cover's allocations.
std::optional<NodeRun> as_one_node(const TreeShape& shape, Range range) {
  const std::span<const uint64_t> spans = shape.spans();
  const auto span = std::ranges::find(spans, range.end - range.start);
  if (span == spans.end() || range.start % *span != 0) return std::nullopt;
  return NodeRun{static_cast<uint8_t>(span - spans.begin()), range.start / *span, 1};
}

}  // namespace

Result<Deriver::Keys> Deriver::derive(const ServedImage& image, TreeId id, Range range) {
  const TreeEntry* tree = image.header->find_tree(id);
  if (tree == nullptr) return fail(ErrorKind::invalid, "the image has no such tree");
  const Cipher cipher = image.header->cipher;
  if (!engine_) engine_ = make_engine(default_kernels());
  if (tree != tree_) {
    root_ = image.contents.roots.at(id).expose();
    path_.emplace(tree->shape, cipher);
    tree_ = tree;
  }
  if (const auto node = as_one_node(tree->shape, range)) return derive_runs(cipher, {&*node, 1});
  const Cover cover(tree->shape, range);
  if (cover.size() > wire::kMaxKeysPerRequest) {
    return fail(ErrorKind::invalid, "the range needs {} keys, and the limit is {} a request",
                cover.size(), wire::kMaxKeysPerRequest);
  }
  return derive_runs(cipher, cover.runs());
}

Deriver::Keys Deriver::derive_runs(Cipher cipher, std::span<const NodeRun> runs) {
  const auto bytes_for = [&](const NodeRun& run) {
    const bool leaves = run.level == tree_->shape.leaf_level();
    return run.count * (leaves ? block_key_bytes(cipher) : kNodeKeyBytes);
  };
  size_t total = 0;
  uint64_t count = 0;
  for (const NodeRun& run : runs) {
    total += bytes_for(run);
    count += run.count;
  }
  if (keys_.size() < total) keys_ = SecretBytes(total);
  MutableBytes rest = keys_.writable();
  for (const NodeRun& run : runs) {
    path_->derive(*engine_, {0, root_}, run, rest.first(bytes_for(run)));
    rest = rest.subspan(bytes_for(run));
  }
  engine_->forget();
  return {keys_.expose().first(total), count};
}

}  // namespace horus::kds
