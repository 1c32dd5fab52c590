#pragma once

#include <compare>
#include <string>

namespace horus {

struct ImageName {
  std::string pool;
  std::string rados_namespace;  // empty for the default one
  std::string name;

  // As `rbd` spells it: pool/[namespace/]name.
  [[nodiscard]] std::string spec() const {
    return pool + '/' + (rados_namespace.empty() ? "" : rados_namespace + '/') + name;
  }
  friend auto operator<=>(const ImageName&, const ImageName&) = default;
};

}  // namespace horus
