#include "librbd-horus/writers/roster.h"

#include "common/base/text.h"

namespace horus {

Status expel_dead(Roster& roster) {
  std::vector<WriterRecord> dead = HORUS_TRY(roster.list()).writers;
  std::erase_if(dead, [&](const WriterRecord& writer) { return !roster.is_dead(writer.who); });
  return dead.empty() ? Status() : roster.expel(dead);
}

std::string describe_writers(const std::vector<WriterRecord>& writers) {
  constexpr size_t kMostNamed = 8;
  std::vector<std::string> names;
  for (const WriterRecord& writer : writers) {
    if (names.size() == kMostNamed) {
      names.push_back(fmt::format("and {} more", writers.size() - kMostNamed));
      break;
    }
    names.push_back(writer.who.describe());
  }
  return join(names, "; ");
}

}  // namespace horus
