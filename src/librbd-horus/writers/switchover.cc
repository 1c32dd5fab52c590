#include "librbd-horus/writers/switchover.h"

#include "librbd-horus/writers/standoff.h"

namespace horus {

Result<bool> await_switchover(Roster& roster, Clock& clock, uint64_t sequence, Patience patience) {
  Standoff standoff(roster, clock, patience);
  for (;;) {
    Roster::Listing listing = HORUS_TRY(roster.list());
    std::erase_if(listing.writers,
                  [&](const WriterRecord& writer) { return writer.sequence >= sequence; });
    if (!listing.writers.empty()) {
      clock.sleep(HORUS_TRY(standoff.press(listing.writers)));
      continue;
    }
    // Someone else may have expelled a writer whose last requests are still on their way.
    if (!listing.last_fenced.empty()) HORUS_TRY(roster.catch_up());
    return standoff.expelled_any();
  }
}

}  // namespace horus
