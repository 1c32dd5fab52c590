#include "common/base/units.h"

#include <array>
#include <ctime>

#include "common/base/text.h"

namespace horus {
namespace {

constexpr std::string_view kDigits = "0123456789";
constexpr std::string_view kUnitLetters = "BKMGTPE";

// Removes the leading digits from `text`, and returns them.
std::string_view take_digits(std::string_view& text) {
  const std::string_view digits = text.substr(0, text.find_first_not_of(kDigits));
  text.remove_prefix(digits.size());
  return digits;
}

std::optional<uint64_t> unit_bytes(std::string_view unit) {
  const std::string lower = lowercase(unit);
  if (lower.empty() || lower == "b") return 1;
  const size_t power = lowercase(kUnitLetters).find(lower[0], 1);
  const std::string_view rest = std::string_view(lower).substr(1);
  if (power == std::string::npos || !(rest.empty() || rest == "b" || rest == "i" || rest == "ib")) {
    return std::nullopt;
  }
  return uint64_t{1} << (10 * power);
}

}  // namespace

Result<uint64_t> parse_size(std::string_view text, BareNumber bare) {
  std::string_view rest = trim(text);
  std::string digits(take_digits(rest));
  __uint128_t divisor = 1;
  if (!digits.empty() && rest.starts_with('.')) {
    rest.remove_prefix(1);
    const std::string_view fraction = take_digits(rest);
    digits += fraction;
    for (size_t i = 0; i < fraction.size() && i < 30; ++i) divisor *= 10;
  }
  const auto number = parse_decimal(digits);
  const auto unit = unit_bytes(trim(rest));
  if (!number || !unit) {
    return fail(ErrorKind::invalid, "'{}' is not a size; write one like 4K, 256M or 1G", text);
  }
  if (rest.empty() && *number != 0 && bare == BareNumber::refused) {
    return fail(ErrorKind::invalid, "'{0}' could mean bytes or MiB; write {0}B or {0}M", text);
  }
  const __uint128_t scaled = __uint128_t{*number} * *unit;
  if (scaled % divisor != 0) {
    return fail(ErrorKind::invalid, "'{}' is not a whole number of bytes; use a smaller unit",
                text);
  }
  if (scaled / divisor > kMaxImageBytes) {
    return fail(ErrorKind::invalid, "'{}' is above the limit of 1E", text);
  }
  return static_cast<uint64_t>(scaled / divisor);
}

Status check_range(Range range) {
  const std::string shown = format_range(range);
  if (range.empty()) {
    return fail(ErrorKind::invalid, "range {} is empty; its end must be above its start", shown);
  }
  if (range.end > kMaxImageBytes) {
    return fail(ErrorKind::invalid, "range {} ends above the limit of 1E", shown);
  }
  if (!range.block_aligned()) {
    return fail(ErrorKind::invalid, "range {} is not made of whole 4K blocks; {} would cover it",
                shown, format_range(range.widen_to_blocks()));
  }
  return {};
}

Result<Range> parse_range(std::string_view text) {
  const size_t dots = text.find("..");
  if (dots == std::string_view::npos) {
    return fail(ErrorKind::invalid, "'{}' is not a range; write START..END, like 0..256M", text);
  }
  Range range = kWholeImage;
  range.start = HORUS_TRY(parse_size(text.substr(0, dots)));
  const std::string_view end = trim(text.substr(dots + 2));
  if (!end.empty() && end != "end") range.end = HORUS_TRY(parse_size(end));
  HORUS_TRY(check_range(range));
  return range;
}

Result<int64_t> parse_duration(std::string_view text) {
  constexpr std::string_view kLetters = "smhdwy";
  constexpr std::array<uint64_t, 6> kSeconds = {1, 60, 3600, 86400, 604800, 31536000};
  constexpr uint64_t kLongest = 100 * kSeconds.back();
  uint64_t total = 0;
  std::string_view rest = trim(text);
  do {
    const auto count = parse_decimal(take_digits(rest));
    const size_t unit = rest.empty() ? std::string_view::npos : kLetters.find(rest[0]);
    if (!count || unit == std::string_view::npos) {
      return fail(ErrorKind::invalid, "'{}' is not a duration; write one like 90s, 10m, 8h or 30d",
                  text);
    }
    total += std::min(*count, kLongest + 1) * kSeconds[unit];
    if (total > kLongest) return fail(ErrorKind::invalid, "'{}' is above 100 years", text);
    rest.remove_prefix(1);
  } while (!rest.empty());
  return static_cast<int64_t>(total);
}

std::string format_size(uint64_t bytes) {
  if (bytes == 0) return "0";
  size_t power = 0;
  for (; bytes % kKiB == 0; bytes /= kKiB) ++power;
  return fmt::format("{}{}", bytes, kUnitLetters[power]);
}

std::string format_range(Range range) {
  return fmt::format("{}..{}", format_size(range.start),
                     range.end == kMaxImageBytes ? "end" : format_size(range.end));
}

std::string format_coverage(const Coverage& coverage) {
  constexpr size_t kMostShown = 8;
  std::vector<std::string> parts;
  for (const Range range : coverage.ranges()) parts.push_back(format_range(range));
  for (const Stride& stride : coverage.strides()) {
    parts.push_back(fmt::format("{} of every {} in {}", format_size(stride.chunk),
                                format_size(stride.period), format_range(stride.within)));
  }
  if (parts.size() > kMostShown) {
    parts[kMostShown] = fmt::format("and {} more", parts.size() - kMostShown);
    parts.resize(kMostShown + 1);
  }
  return parts.empty() ? "nothing" : join(parts, ", ");
}

UnixSeconds unix_now() { return std::time(nullptr); }

std::string format_time(UnixSeconds time) {
  const std::time_t seconds = time;
  std::tm utc{};
  if (gmtime_r(&seconds, &utc) == nullptr) return fmt::format("{}", time);
  return fmt::format("{:04}-{:02}-{:02}T{:02}:{:02}:{:02}Z", utc.tm_year + int64_t{1900},
                     utc.tm_mon + 1, utc.tm_mday, utc.tm_hour, utc.tm_min, utc.tm_sec);
}

}  // namespace horus
