#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace horus {

// "; did you mean 'NAME'?" for the known name nearest to `typed`, or nothing if none is near.
std::string suggestion(std::string_view typed, const std::vector<std::string>& known);

}  // namespace horus
