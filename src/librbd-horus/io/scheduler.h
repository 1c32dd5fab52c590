#pragma once

#include <mutex>
#include <set>

#include "librbd-horus/io/flight.h"
#include "librbd-horus/io/range_lock.h"

namespace horus {

// Moves requests through the range lock and the gate; see data_path.h. Decisions are made under one
// mutex, twice for a plain request. Cryptography, the store and callbacks run outside it.
//
// A request whose data finds no memory fails. If its few bytes of bookkeeping find none, the
// process ends, as it does in librbd: going on would leave a range locked for ever.
class Scheduler final : public JobHost {
 public:
  Scheduler(BlockStore& block_store, BlockCodec block_codec, Gate& gate, std::string label)
      : JobHost(block_store, block_codec), gate_(gate), label_(std::move(label)) {}

  void submit(const Request& request, DataPath::Done done);
  void wake() noexcept;
  void drain(DataPath::Steps steps, std::function<void()> drained);
  void wait_idle();

  void step_ended(Flight& flight, StepEnd end) noexcept override;
  void report(const BlockFault& fault) override;

 private:
  struct Drain {
    DataPath::Steps steps;
    uint64_t last_admission;
    size_t running;
    std::function<void()> drained;
  };
  using Callbacks = std::vector<std::function<void()>>;

  // These hold the mutex.
  void ask_gate(Flight& flight, FlightQueue& ready);
  void leave_gate(Flight& flight, Callbacks& drained);
  void release(Flight& flight, FlightQueue& ready);

  void enter(Flight& flight, LockMode mode) noexcept;
  void start_step(Flight& flight);
  void flush(Flight& flight);
  bool goes_on(Flight& flight, const StepEnd& end);
  void advance(Flight& flight);
  static void carry_on(FlightQueue& ready) noexcept;

  Gate& gate_;
  const std::string label_;

  std::mutex mutex_;
  RangeLock<Flight> range_lock_;
  std::vector<Flight*> at_gate_;  // oldest first
  std::vector<Drain> drains_;
  uint64_t admissions_ = 0;
  size_t running_ = 0;
  size_t running_changes_ = 0;
  std::set<uint64_t> reported_blocks_;

  std::atomic<size_t> flights_ = 0;
  // librbd's caches report a failed write once, to the next flush. If that flush was ours, the
  // caller's next one must still hear of it.
  std::atomic<int> kept_error_ = 0;
};

}  // namespace horus
