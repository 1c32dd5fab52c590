#pragma once

#include <mutex>

#include "common/header/header_store.h"

namespace horus::fakes {

// A header in memory. Thread-safe, once the hooks are set.
class FakeHeaderStore : public HeaderStore {
 public:
  // Each runs before its call does anything, so it can fail the call, or change the header first.
  std::function<Status()> before_load;
  std::function<Status()> before_swap;
  // Runs after a swap has taken effect. An error stands for a lost reply.
  std::function<Status()> after_swap;

  Result<std::optional<std::string>> load() override {
    if (before_load) HORUS_TRY(before_load());
    return text();
  }

  Result<bool> swap(std::string_view expected, std::string_view next) override {
    if (before_swap) HORUS_TRY(before_swap());
    {
      const std::lock_guard lock(mutex_);
      if (text_.value_or("") != expected) return false;
      text_ = next;
    }
    if (after_swap) HORUS_TRY(after_swap());
    return true;
  }

  // These two bypass the hooks, as someone with access to the pool would.
  std::optional<std::string> text() const {
    const std::lock_guard lock(mutex_);
    return text_;
  }
  void set(std::optional<std::string> text) {
    const std::lock_guard lock(mutex_);
    text_ = std::move(text);
  }

 private:
  mutable std::mutex mutex_;
  std::optional<std::string> text_;
};

}  // namespace horus::fakes
