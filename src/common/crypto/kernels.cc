#include "common/crypto/kernels.h"

#include <atomic>
#include <cstdlib>

#include "common/base/log.h"
#include "common/crypto/engine.h"

namespace horus {
namespace {

std::atomic<bool> openssl_only{false};

// Runs each operation on fixed, public input, and returns all the output. Five blocks take every
// path: pairs and a single one, a second group, and keys eight vectors at a time and one by one.
Bytes exercise(Engine& engine) {
  constexpr size_t kBlocks = 5;
  Bytes keys(kBlocks * 64);
  Bytes prepared(kPreparedKeyBytes);
  Bytes child(kPreparedKeyBytes);
  Bytes data(kBlocks * kBlockBytes);
  for (size_t i = 0; i < data.size(); ++i) data[i] = i * 131 + i / 256;
  engine.prepare(ByteView(data).first(kNodeKeyBytes), prepared);
  engine.derive(prepared, {.purpose = 1, .level = 2, .key_bytes = 32}, 0xfffffffe, keys);
  engine.prepare(ByteView(keys).last(kNodeKeyBytes), prepared);
  engine.prepare_child(prepared, {.purpose = 1, .level = 3, .key_bytes = 32}, 0x1ffffffff, child);
  engine.derive(child, {.purpose = 3, .level = 4, .key_bytes = 64}, 0xff, keys);

  std::array<BlockJob, kBlocks> jobs{};
  for (size_t i = 0; i < kBlocks; ++i) {
    jobs[i].in = jobs[i].out = &data[i * kBlockBytes];
    std::memcpy(jobs[i].iv.data(), &data[100 + i], kGcmNonceBytes);
    std::memcpy(jobs[i].associated.data(), &data[200 + i], kGcmAssociatedBytes);
  }
  Bytes seen = keys;
  const auto note = [&](ByteView bytes) { seen.insert(seen.end(), bytes.begin(), bytes.end()); };
  engine.xts(Direction::encrypt, keys, jobs);
  engine.gcm_seal(keys, jobs);
  note(data);
  for (const BlockJob& job : jobs) note(job.tag);
  seen.push_back(engine.gcm_open(keys, jobs));
  engine.xts(Direction::decrypt, keys, jobs);
  note(data);
  seen.push_back(engine.gcm_open(keys, jobs));  // now the tags are wrong
  return seen;
}

bool vaes_passes_self_test() {
  const std::unique_ptr<Engine> engine = make_vaes_engine();
  if (!engine) return false;
  if (exercise(*engine) == exercise(*make_openssl_engine())) return true;
  log::error("the VAES kernels failed their self-test, so OpenSSL is used; check this processor");
  return false;
}

bool variable_selects_openssl() {
  const char* value = std::getenv("HORUS_CRYPTO");
  const std::string_view choice = value != nullptr ? value : "";
  if (choice.empty() || choice == "auto") return false;
  if (choice != "openssl") {
    log::warning("HORUS_CRYPTO is '{}', which is neither auto nor openssl; using openssl", choice);
  }
  return true;
}

}  // namespace

bool kernels_work(Kernels kernels) {
  if (kernels == Kernels::openssl) return true;
  static const bool passed = vaes_passes_self_test();
  return passed;
}

Kernels default_kernels() {
  static const bool by_variable = variable_selects_openssl();
  if (by_variable || openssl_only || !kernels_work(Kernels::vaes)) return Kernels::openssl;
  return Kernels::vaes;
}

void use_openssl_only() { openssl_only = true; }

std::unique_ptr<Engine> make_engine(Kernels kernels) {
  HORUS_CHECK(kernels_work(kernels));
  return kernels == Kernels::vaes ? make_vaes_engine() : make_openssl_engine();
}

}  // namespace horus
