#pragma once

#include <string>
#include <string_view>

// Telling a dead writer from a frozen one. Ceph needs 30 seconds for that; a successor on the same
// host, such as a VM that was restarted at once, can ask the kernel.
namespace horus {

// "BOOT-ID PID-NAMESPACE PID", or empty where /proc does not tell.
std::string this_process();

// True only if `process` ran beside this one and has ended.
bool process_is_gone(std::string_view process);

// "HOST, pid N"
std::string this_process_label();

}  // namespace horus
