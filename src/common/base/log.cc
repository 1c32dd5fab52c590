#include "common/base/log.h"

#include <strings.h>

#include <array>
#include <atomic>
#include <cstdio>
#include <cstdlib>

#include "common/base/text.h"

namespace horus::log {
namespace {

constexpr std::array kNames = {"off", "error", "warning", "info", "debug"};

Level level_from_environment() {
  const char* name = std::getenv("HORUS_LOG");
  if (name == nullptr || *name == '\0') return Level::warning;
  for (size_t i = 0; i < kNames.size(); ++i) {
    if (strcasecmp(name, kNames[i]) == 0) return static_cast<Level>(i);
  }
  write(Level::warning,
        fmt::format("ignoring HORUS_LOG={}; use off, error, warning, info or debug", name));
  return Level::warning;
}

std::atomic<Level>& current_level() {
  static std::atomic<Level> level = level_from_environment();
  return level;
}

}  // namespace

void set_level(Level level) { current_level() = level; }

bool enabled(Level level) { return level <= current_level().load(std::memory_order_relaxed); }

void write(Level level, std::string_view message) {
  const std::string line =
      fmt::format("horus: {}: {}\n", kNames[static_cast<size_t>(level)], printable(message));
  static_cast<void>(std::fputs(line.c_str(), stderr));
}

}  // namespace horus::log
