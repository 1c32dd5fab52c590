#pragma once

#include <span>
#include <string_view>

#include "common/base/bytes.h"

namespace horus::fuzz {

// A parser, and what must hold of whatever it accepts. Its seeds are in corpus/NAME.
struct Target {
  std::string_view name;
  bool (*run)(ByteView input);  // returns whether the input was accepted, or stops the process
};

std::span<const Target> targets();

}  // namespace horus::fuzz
