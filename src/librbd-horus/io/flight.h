#pragma once

#include "librbd-horus/io/job.h"

namespace horus {

class Scheduler;

// The scheduler's record of one request.
struct Flight {
  // What a thread is to do with it next, outside the mutex.
  enum class Next : uint8_t { step, flush, release, complete };

  Scheduler* scheduler = nullptr;
  std::unique_ptr<Job> job;  // none for a flush
  DataPath::Done done;

  Range left;
  uint64_t bytes_done = 0;
  int64_t result = 0;

  Claim claim;
  Orders orders;
  uint64_t admission = 0;       // numbers the step, for drains
  bool durable = false;         // this step is flushed before it ends
  bool always_durable = false;  // every step is
  bool flush_first = false;     // before the next step
  bool keeps_error = false;     // a flush of the plugin's own
  uint32_t faults = 0;          // in this step
  uint32_t repeated_fault = 0;  // times that the last one has come again

  bool copying = false;      // `submit` is still copying the caller's bytes
  bool locked = false;       // it has its range lock
  bool copy_failed = false;  // it fails as soon as it has that lock

  Next next = Next::step;
  Flight* queued = nullptr;
};

// Flights to carry on with, oldest first. It does not own them.
class FlightQueue {
 public:
  void push(Flight& flight, Flight::Next next) {
    flight.next = next;
    flight.queued = nullptr;
    (last_ == nullptr ? first_ : last_->queued) = &flight;
    last_ = &flight;
  }

  Flight* pop() {
    Flight* flight = first_;
    if (flight != nullptr) first_ = flight->queued;
    if (first_ == nullptr) last_ = nullptr;
    return flight;
  }

 private:
  Flight* first_ = nullptr;
  Flight* last_ = nullptr;
};

}  // namespace horus
