#pragma once

#include <compare>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "common/base/range.h"
#include "common/base/result.h"
#include "common/base/secret.h"

namespace horus {

using TreeId = uint32_t;  // random, never 0
using RootKey = Secret<32, struct RootKeyTag>;

inline constexpr size_t kMaxTreeLevels = 16;

// K(level, index) of the paper. Level 0 is just below the root, and the last level has the blocks.
struct Node {
  uint8_t level = 0;
  uint64_t index = 0;

  friend auto operator<=>(const Node&, const Node&) = default;
};

// How many bytes a node spans at each level of a keyed hash tree.
class TreeShape {
 public:
  // The default: one key opens a whole image of up to 1 PiB, and one level matches an object.
  TreeShape();
  // Each span is a multiple of the next and larger than it, and the last is one block.
  static Result<TreeShape> make(std::vector<uint64_t> spans);
  // As users type it: "1G,4M,64K,4K".
  static Result<TreeShape> parse(std::string_view text);

  [[nodiscard]] std::span<const uint64_t> spans() const { return spans_; }
  [[nodiscard]] uint8_t leaf_level() const { return spans_.size() - 1; }
  [[nodiscard]] Range range_of(Node node) const {
    return {node.index * spans_[node.level], (node.index + 1) * spans_[node.level]};
  }
  [[nodiscard]] std::string to_string() const;

  friend bool operator==(const TreeShape&, const TreeShape&) = default;

 private:
  explicit TreeShape(std::vector<uint64_t> spans) : spans_(std::move(spans)) {}

  std::vector<uint64_t> spans_;
};

}  // namespace horus
