#pragma once

#include "common/base/result.h"

namespace horus {

// The exit status of every program. Use `invalid` for what the user typed wrongly, and
// `unsupported` or `io` for an image in the wrong state.
constexpr int exit_status(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::invalid:
      return 2;
    case ErrorKind::denied:
      return 3;
    case ErrorKind::corrupt:
      return 4;
    case ErrorKind::unavailable:
      return 5;
    case ErrorKind::busy:
      return 6;
    default:
      return 1;
  }
}

}  // namespace horus
