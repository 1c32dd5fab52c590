#include "kds/server/event_loop.h"

// Boost 1.74 uses std::exchange without including this.
#include <utility>

#include <thread>
#include <vector>

#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>

namespace horus::kds {
namespace {

namespace asio = boost::asio;
using AsioDescriptor = asio::posix::basic_stream_descriptor<asio::io_context::executor_type>;

// Any error but cancellation is left for the task's own read or write to find.
auto unless_cancelled(Task task) {
  return [task = std::move(task)](const boost::system::error_code& error) {
    if (error != asio::error::operation_aborted) task();
  };
}

}  // namespace

struct EventLoop::State {
  asio::io_context context{1};
  asio::steady_timer timer{context};

  void repeat(std::chrono::milliseconds period, const Task& tick) {
    timer.expires_after(period);
    timer.async_wait(unless_cancelled([this, period, &tick] {
      tick();
      repeat(period, tick);
    }));
  }
};

EventLoop::EventLoop() : state_(std::make_unique<State>()) {}
EventLoop::~EventLoop() = default;

void EventLoop::run(std::chrono::milliseconds period, const Task& tick) {
  state_->repeat(period, tick);
  state_->context.run();
}

void EventLoop::stop() { state_->context.stop(); }
void EventLoop::post(Task task) { asio::post(state_->context, std::move(task)); }

struct Watch::State {
  State(asio::io_context& context, int fd) : descriptor(context.get_executor(), fd) {}

  AsioDescriptor descriptor;
};

Watch::Watch(EventLoop& loop, int fd) : state_(std::make_unique<State>(loop.state_->context, fd)) {}
Watch::~Watch() { state_->descriptor.release(); }

void Watch::when_readable(Task task) {
  state_->descriptor.async_wait(AsioDescriptor::wait_read, unless_cancelled(std::move(task)));
}

void Watch::when_writable(Task task) {
  state_->descriptor.async_wait(AsioDescriptor::wait_write, unless_cancelled(std::move(task)));
}

// Not Asio's thread_pool, which waits for ever if it cannot start all its threads.
struct Workers::State {
  State() = default;
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State() { context.stop(); }

  asio::io_context context;
  asio::executor_work_guard<asio::io_context::executor_type> busy{context.get_executor()};
  std::vector<std::jthread> threads;
};

Workers::Workers(size_t threads) : state_(std::make_unique<State>()) {
  while (state_->threads.size() < threads) {
    state_->threads.emplace_back([context = &state_->context] { context->run(); });
  }
}

Workers::~Workers() = default;

void Workers::post(Task task) { asio::post(state_->context, std::move(task)); }

void Workers::stop() {
  state_->context.stop();
  state_->threads.clear();
}

}  // namespace horus::kds
