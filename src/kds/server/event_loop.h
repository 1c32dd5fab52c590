#pragma once

#include <chrono>
#include <functional>
#include <memory>

// The server's use of Boost.Asio. It only waits. TLS is wire::TlsStream's job, as Asio's own TLS
// stream keeps four 17 KiB buffers for each connection, idle or not.
namespace horus::kds {

using Task = std::function<void()>;

// Runs on one thread. Only `post` may be called from others.
class EventLoop {
 public:
  EventLoop();
  EventLoop(const EventLoop&) = delete;
  EventLoop& operator=(const EventLoop&) = delete;
  ~EventLoop();

  // Until `stop`. It calls `tick` about once a `period`.
  void run(std::chrono::milliseconds period, const Task& tick);
  void stop();
  void post(Task task);

 private:
  friend class Watch;
  struct State;
  std::unique_ptr<State> state_;
};

// Waits on a socket that someone else owns, and that outlives it. A task that was already due may
// still run after the watch is gone, so it must look its object up.
class Watch {
 public:
  Watch(EventLoop& loop, int fd);
  Watch(const Watch&) = delete;
  Watch& operator=(const Watch&) = delete;
  ~Watch();

  void when_readable(Task task);
  void when_writable(Task task);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// Threads for calls that block.
class Workers {
 public:
  explicit Workers(size_t threads);
  Workers(const Workers&) = delete;
  Workers& operator=(const Workers&) = delete;
  ~Workers();

  void post(Task task);
  // Waits for the tasks that are running, and drops the rest.
  void stop();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace horus::kds
