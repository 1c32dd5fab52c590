#include "librbd-horus/writers/process.h"

#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <climits>
#include <csignal>
#include <cstdio>

#include "common/base/result.h"
#include "common/base/text.h"

namespace horus {
namespace {

// Empty if it cannot be read.
std::string read_proc(const std::string& name) {
  FILE* file = std::fopen(("/proc/" + name).c_str(), "re");
  if (file == nullptr) return {};
  std::string text(4096, '\0');
  text.resize(std::fread(text.data(), 1, text.size(), file));
  static_cast<void>(std::fclose(file));
  return text;
}

// Names the set of processes among which a pid means the same thing.
std::string neighbourhood() {
  const std::string boot_id(trim(read_proc("sys/kernel/random/boot_id")));
  struct stat pid_namespace{};
  if (boot_id.empty() || stat("/proc/self/ns/pid", &pid_namespace) != 0) return {};
  // /proc may have been mounted for another namespace.
  if (!read_proc("self/stat").starts_with(fmt::format("{} ", getpid()))) return {};
  return fmt::format("{} {} ", boot_id, pid_namespace.st_ino);
}

// A process whose first thread has ended shows as a zombie while the others run on.
bool awaits_its_parent(uint64_t pid) {
  const std::string status = read_proc(fmt::format("{}/status", pid));
  return status.find("\nState:\tZ") != std::string::npos &&
         status.find("\nThreads:\t1\n") != std::string::npos;
}

}  // namespace

std::string this_process() {
  const std::string here = neighbourhood();
  return here.empty() ? here : here + std::to_string(getpid());
}

bool process_is_gone(std::string_view process) {
  static const auto* const here = new std::string(neighbourhood());
  if (here->empty() || !process.starts_with(*here)) return false;
  const uint64_t pid = parse_decimal(process.substr(here->size())).value_or(0);
  if (pid == 0 || pid > INT_MAX) return false;
  if (kill(static_cast<pid_t>(pid), 0) != 0 && errno == ESRCH) return true;
  return awaits_its_parent(pid);
}

std::string this_process_label() {
  std::array<char, HOST_NAME_MAX + 1> host{};
  gethostname(host.data(), host.size() - 1);
  return fmt::format("{}, pid {}", host.data(), getpid());
}

}  // namespace horus
