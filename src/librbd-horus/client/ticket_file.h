#pragma once

#include <string>
#include <vector>

#include "common/base/result.h"
#include "common/site/identity.h"

namespace horus {

// Where one rank's ticket is, in a folder of them.
std::string ticket_path(std::string_view folder, uint64_t rank);

// Puts this process's rank, from the environment of Slurm or MPI, in place of each {} or {rank}.
// For a folder, it gives the file of that rank.
Result<std::string> path_for_rank(std::string path);

// The tickets in a file that nobody else can read. `identity` opens those sealed to it.
Result<std::vector<SecretBytes>> load_tickets(const std::string& path, const Identity& identity);

}  // namespace horus
