#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "common/base/range.h"
#include "common/base/result.h"

// Sizes, ranges and times as users type and read them.
namespace horus {

// `rbd` reads a bare number as MiB and most tools read it as bytes, so a command line refuses one.
enum class BareNumber : uint8_t { refused, bytes };

// "4K", "4k", "4KiB", "4 MiB", "1.5G", "512B". Every unit is a power of 1024, as in `rbd`.
Result<uint64_t> parse_size(std::string_view text, BareNumber bare = BareNumber::refused);
// "START..END", both multiples of a block. An END left out is the end of the image.
Result<Range> parse_range(std::string_view text);
// Checks that a range from a user is not empty, in bounds and made of whole blocks.
Status check_range(Range range);
// "90s", "10m", "8h", "30d", "1h30m". In seconds.
Result<int64_t> parse_duration(std::string_view text);

// These are exact, and what they print parses back.
std::string format_size(uint64_t bytes);
std::string format_range(Range range);
std::string format_coverage(const Coverage& coverage);  // shortened when long

using UnixSeconds = int64_t;
UnixSeconds unix_now();
std::string format_time(UnixSeconds time);  // RFC 3339, UTC

}  // namespace horus
