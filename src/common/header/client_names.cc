#include "common/header/client_names.h"

#include <string>
#include <vector>

#include "common/base/text.h"

namespace horus {
namespace {

std::string as_pattern(std::string_view client) {
  std::string pattern(client);
  const size_t mark = pattern.find(kRankMark);
  if (mark != std::string::npos) pattern.replace(mark, kRankMark.size(), "*");
  return pattern;
}

}  // namespace

bool is_plain_name(std::string_view client) {
  return as_pattern(client).find_first_of("*?") == std::string::npos;
}

std::optional<uint64_t> rank_in(std::string_view name_template, std::string_view name) {
  const size_t mark = name_template.find(kRankMark);
  if (mark == std::string_view::npos || !name.starts_with(name_template.substr(0, mark))) {
    return std::nullopt;
  }
  name.remove_prefix(mark);
  const std::string_view suffix = name_template.substr(mark + kRankMark.size());
  if (!name.ends_with(suffix)) return std::nullopt;
  name.remove_suffix(suffix.size());
  if (name.size() > 1 && name[0] == '0') return std::nullopt;
  return parse_decimal(name);
}

bool may_share_a_name(std::string_view a, std::string_view b) {
  const std::string left = as_pattern(a);
  const std::string right = as_pattern(b);
  if (is_plain_name(a)) return matches_pattern(right, a);
  if (is_plain_name(b)) return matches_pattern(left, b);
  // row[j]: left[i..] and right[j..] match some common text.
  std::vector<bool> row(right.size() + 2);
  for (size_t i = left.size() + 1; i-- > 0;) {
    const std::vector<bool> below = row;
    for (size_t j = right.size() + 1; j-- > 0;) {
      if (left[i] == '*' || right[j] == '*') {
        row[j] = below[j] || row[j + 1];
      } else if (i == left.size() || j == right.size()) {
        row[j] = i == left.size() && j == right.size();
      } else {
        row[j] = below[j + 1] && (left[i] == right[j] || left[i] == '?' || right[j] == '?');
      }
    }
  }
  return row[0];
}

bool takes_in(std::string_view outer, std::string_view inner) {
  if (outer == inner) return true;
  const std::string pattern = as_pattern(inner);
  // A ? stands for one byte, so it must not be matched against a *.
  const bool comparable =
      outer.find('?') == std::string_view::npos || pattern.find('*') == std::string::npos;
  return comparable && matches_pattern(outer, pattern);
}

}  // namespace horus
