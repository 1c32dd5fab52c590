#pragma once

#include <string>
#include <vector>

namespace horus {

// Those of Ceph's options that librados wants before it parses any, and then skips.
struct EarlyCephOptions {
  std::string conf_file;
  std::string name = "client.admin";
  std::string cluster_name;

  // As CEPH_ARGS gives them.
  static EarlyCephOptions from_environment();
  // Takes them out of `words`, and returns the others.
  std::vector<std::string> take_from(const std::vector<std::string>& words);
};

}  // namespace horus
