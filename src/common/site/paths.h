#pragma once

#include <string>
#include <string_view>

namespace horus {

// "." if `path` has no slash.
std::string folder_of(std::string_view path);

// `path` as seen from `folder`, in a form that survives a later chdir. Links are not followed.
// "" and "-" stay as they are.
std::string absolute_path(std::string_view path, std::string_view folder = ".");

// False also if a folder on the way cannot be searched.
bool file_exists(const std::string& path);

// A variable's value, or "". Set-user-id programs see none.
std::string environment(const char* name);

}  // namespace horus
