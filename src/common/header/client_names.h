#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

// A grant's client is a name, a pattern with * and ?, or a template in which {} is a rank.
namespace horus {

inline constexpr std::string_view kRankMark = "{}";

bool is_plain_name(std::string_view client);

// The rank that `name` has in `name_template`. Leading zeros do not match.
std::optional<uint64_t> rank_in(std::string_view name_template, std::string_view name);

// Whether some name might match both. Never wrongly false.
bool may_share_a_name(std::string_view a, std::string_view b);

// Whether every name that matches `inner` matches `outer`. Never wrongly true.
bool takes_in(std::string_view outer, std::string_view inner);

}  // namespace horus
