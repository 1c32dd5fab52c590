#include "librbd-horus/client/ticket_file.h"

#include <sys/stat.h>

#include <cstdlib>

#include "common/base/file.h"
#include "common/base/text.h"
#include "common/wire/ticket.h"

namespace horus {
namespace {

// MPI's come before Slurm's: under mpirun in an allocation, SLURM_PROCID numbers the nodes.
constexpr std::array kRankVariables = {"HORUS_RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK",
                                       "PMI_RANK", "SLURM_PROCID"};

Result<uint64_t> own_rank() {
  for (const char* name : kRankVariables) {
    const char* value = std::getenv(name);
    if (value == nullptr || *value == '\0') continue;
    const auto rank = parse_decimal(value);
    if (!rank) return fail(ErrorKind::denied, "{}={} is not a rank", name, value);
    return *rank;
  }
  return fail(ErrorKind::denied, "the ticket depends on the rank, but none of {} is set",
              join({kRankVariables.begin(), kRankVariables.end()}, ", "));
}

}  // namespace

std::string ticket_path(std::string_view folder, uint64_t rank) {
  return fmt::format("{}/rank-{}.ticket", folder, rank);
}

Result<std::string> path_for_rank(std::string path) {
  for (const std::string_view placeholder : {"{}", "{rank}"}) {
    for (size_t at = path.find(placeholder); at != std::string::npos; at = path.find(placeholder)) {
      const uint64_t rank = HORUS_TRY(own_rank().within(path));
      path.replace(at, placeholder.size(), std::to_string(rank));
    }
  }
  if (struct stat info{}; stat(path.c_str(), &info) != 0 || !S_ISDIR(info.st_mode)) return path;
  return ticket_path(path, HORUS_TRY(own_rank().within(path)));
}

Result<std::vector<SecretBytes>> load_tickets(const std::string& path, const Identity& identity) {
  const std::string own_path = HORUS_TRY(path_for_rank(path));
  HORUS_TRY(check_private(own_path));
  const SecretBytes text = HORUS_TRY(read_secret_text(own_path, wire::kMaxTicketFileBytes));
  const OpeningKey* key = identity.keys ? &identity.keys->opening : nullptr;
  return wire::parse_ticket_file(text_of(text.expose()), key).within(own_path);
}

}  // namespace horus
