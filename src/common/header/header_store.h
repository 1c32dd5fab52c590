#pragma once

#include <functional>
#include <optional>
#include <string>

#include "common/header/owner.h"

namespace horus {

// Where one image's header lives.
class HeaderStore {
 public:
  HeaderStore() = default;
  HeaderStore(const HeaderStore&) = delete;
  HeaderStore& operator=(const HeaderStore&) = delete;
  virtual ~HeaderStore() = default;

  // Nothing if the image has no header. A failed read is an error, never "no header".
  virtual Result<std::optional<std::string>> load() = 0;
  // Atomically stores `next` if the header is still `expected` ("" for none), and returns whether
  // it did. Tells nobody.
  virtual Result<bool> swap(std::string_view expected, std::string_view next) = 0;
};

// Fails with `invalid` if the image has no header.
Result<SignedHeader> load_header(HeaderStore& store);

// Loads, opens, edits, signs and swaps, and starts over if someone else got in first. So `edit`
// may run several times. It checks the name and the state itself, as adoption changes them.
using HeaderEdit = std::function<Status(const SignedHeader& current, Draft& draft)>;
Result<SignedHeader> change_header(HeaderStore& store, Owner& owner, const HeaderEdit& edit);

}  // namespace horus
