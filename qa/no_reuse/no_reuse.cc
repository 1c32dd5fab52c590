// A heap that never reuses memory. A secret that is freed without being wiped then stays for a test
// to find, where otherwise a later allocation would hide it most of the time.
#include <malloc.h>

#include <cstring>

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name, cppcoreguidelines-no-malloc)
extern "C" void free(void* /*block*/) noexcept {}

extern "C" void* realloc(void* block, size_t size) noexcept {
  const size_t room = malloc_usable_size(block);
  if (block != nullptr && size <= room) return block;
  void* moved = malloc(size);
  if (moved != nullptr && block != nullptr) std::memcpy(moved, block, room);
  return moved;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name, cppcoreguidelines-no-malloc)
