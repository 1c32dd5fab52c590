#include "librbd-horus/writers/clock.h"

#include <ctime>
#include <thread>

namespace horus {
namespace {

class RealClock final : public Clock {
 public:
  Millis now() override { return boot_time(); }
  void sleep(Millis duration) override { std::this_thread::sleep_for(duration); }
};

}  // namespace

Millis boot_time() {
  timespec now{};
  clock_gettime(CLOCK_BOOTTIME, &now);
  return Millis(now.tv_sec * 1000 + now.tv_nsec / 1'000'000);
}

Clock& real_clock() {
  // Never destroyed: images may still be open while the process exits.
  static auto* const clock = new RealClock;
  return *clock;
}

}  // namespace horus
