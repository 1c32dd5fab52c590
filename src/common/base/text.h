#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace horus {

// Keeps empty fields. An empty text has no fields.
std::vector<std::string_view> split(std::string_view text, char separator);
std::string join(const std::vector<std::string>& parts, std::string_view separator);
std::string_view trim(std::string_view text);
std::string lowercase(std::string_view text);

// Decimal digits only, with no sign and no overflow.
std::optional<uint64_t> parse_decimal(std::string_view text);

// Of a command line's word. A lone "-" is an argument.
constexpr bool is_option(std::string_view word) { return word.size() > 1 && word[0] == '-'; }

// `*` matches any run of bytes and `?` any one byte.
bool matches_pattern(std::string_view pattern, std::string_view name);

// Safe for a terminal or a log line, and valid UTF-8: control characters, direction overrides
// and bytes that are not UTF-8 become \xNN.
std::string printable(std::string_view text);

}  // namespace horus
