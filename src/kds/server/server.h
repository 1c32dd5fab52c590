#pragma once

#include <optional>
#include <string>

#include "common/base/result.h"

namespace horus::kds {

struct Options {
  std::string config;
  // These win over the settings.
  std::optional<std::string> listen;
  std::optional<std::string> metrics;
};

// Loads all that the settings name, and says what it found. It changes nothing, and leaves Ceph
// out.
Status check(const Options& options);

// Serves until SIGTERM or SIGINT. Call it before the process has any other thread.
Status serve(const Options& options);

}  // namespace horus::kds
