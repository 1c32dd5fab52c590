#pragma once

#include <atomic>
#include <mutex>
#include <string>

#include "common/base/descriptor.h"
#include "common/base/range.h"
#include "common/base/result.h"

// The audit log: one JSON object a line. Nothing here can be given a secret type.
namespace horus::kds {

// Appends `,"key":value`. Text goes through `printable`, so names from outside stay text,
// and is cut short if it is very long.
void add_field(std::string& json, std::string_view key, std::string_view text);
void add_field(std::string& json, std::string_view key, uint64_t number);
// Appends the fields "tree", "start" and "end", with no comma before them.
void add_range(std::string& json, uint32_t tree, Range range);

// Thread-safe.
class AuditLog {
 public:
  // Also for a log that was rotated. On failure the file in use stays.
  Status open(const std::string& path);
  // Whole lines, in one append, so nodes may share a file.
  [[nodiscard]] bool write(std::string_view lines);
  // Whether the last write failed.
  [[nodiscard]] bool failing() const { return failing_.load(std::memory_order_relaxed); }

 private:
  std::mutex mutex_;
  Descriptor file_;
  std::string path_;
  std::atomic<bool> failing_ = false;
  bool torn_ = false;  // the file ends inside a line
};

// The lines that one thread has made and not yet written.
class AuditLines {
 public:
  explicit AuditLines(std::string_view node) { add_field(node_field_, "node", node); }

  // Starts a line. Add fields to the result, and then call `end`.
  std::string& begin(std::string_view event, int64_t now_ms);
  void end() { lines_ += "}\n"; }
  // True if all are written. They are dropped either way.
  [[nodiscard]] bool commit(AuditLog& log);

 private:
  std::string node_field_;
  std::string lines_;
  int64_t stamped_ms_ = -1;
  std::string stamp_;
};

int64_t unix_now_ms();

}  // namespace horus::kds
