// libFuzzer's entry point, for the target that FUZZ_TARGET names.

#include <algorithm>
#include <cstdlib>

#include "common/base/log.h"
#include "common/base/result.h"
#include "fuzz/targets.h"

namespace horus::fuzz {
namespace {

const Target& chosen_target() {
  const char* name = std::getenv("FUZZ_TARGET");  // NOLINT(concurrency-mt-unsafe)
  const auto target = std::ranges::find(targets(), name == nullptr ? "" : name, &Target::name);
  HORUS_CHECK(target != targets().end());
  log::set_level(log::Level::off);
  return *target;
}

}  // namespace
}  // namespace horus::fuzz

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const horus::fuzz::Target& target = horus::fuzz::chosen_target();
  target.run({data, size});
  return 0;
}
