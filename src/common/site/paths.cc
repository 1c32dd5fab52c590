#include "common/site/paths.h"

#include <unistd.h>

#include <array>
#include <climits>
#include <cstdlib>

namespace horus {
namespace {

std::string joined(std::string_view folder, std::string_view path) {
  if (path.starts_with('/')) return std::string(path);
  if (path == ".") return std::string(folder);
  return std::string(folder).append(folder.ends_with('/') ? "" : "/").append(path);
}

}  // namespace

std::string folder_of(std::string_view path) {
  const size_t slash = path.rfind('/');
  if (slash == std::string_view::npos) return ".";
  return std::string(path.substr(0, slash == 0 ? 1 : slash));
}

std::string absolute_path(std::string_view path, std::string_view folder) {
  if (path.empty() || path == "-" || path.starts_with('/')) return std::string(path);
  std::array<char, PATH_MAX> current{};
  if (getcwd(current.data(), current.size()) == nullptr) return joined(folder, path);
  return joined(joined(current.data(), folder), path);
}

bool file_exists(const std::string& path) { return access(path.c_str(), F_OK) == 0; }

std::string environment(const char* name) {
  const char* value = secure_getenv(name);
  return value == nullptr ? "" : value;
}

}  // namespace horus
