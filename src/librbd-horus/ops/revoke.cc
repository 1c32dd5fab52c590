#include "librbd-horus/ops/revoke.h"

#include "common/base/text.h"
#include "librbd-horus/ops/change.h"
#include "librbd-horus/ops/rekey.h"
#include "librbd-horus/volume/leases.h"

namespace horus {
namespace {

// All that `client` has ever had keys to and that is not yet due to be rekeyed.
Coverage end_grants(Draft& draft, std::string_view client) {
  draft.policy().end(client, unix_now());
  return draft.policy().ended_coverage(client);
}

// A watch that answers has taken notice. The others go by their leases.
Millis when_all_have_heard(const Status& notified, Millis changed_at) {
  return std::max(boot_time(), notified ? Millis{0} : changed_at + kWatchedLease) + kUnwatchedLease;
}

Status check_client(std::string_view client) {
  if (!client.empty() && client.size() <= kMaxClientNameBytes) return {};
  return fail(ErrorKind::invalid, "a client's name has from 1 to {} bytes", kMaxClientNameBytes);
}

}  // namespace

Error no_such_grant(std::string_view client) {
  return fail(ErrorKind::not_found, "'{}' has no grant; 'rbd-horus grants' lists them",
              printable(client));
}

Status ungrant(const StoredImage& image, Owner& owner, std::string_view client) {
  HORUS_TRY(check_client(client));
  HORUS_TRY(change_image(image, owner, [&](const SignedHeader&, Draft& draft) -> Status {
    if (!draft.policy().end(client, unix_now())) return no_such_grant(client);
    return {};
  }));
  return {};
}

Result<std::optional<Revocation>> begin_revocation(const StoredImage& image, Owner& owner,
                                                   std::string_view client) {
  HORUS_TRY(check_client(client));
  SignedHeader header = HORUS_TRY(load_own_header(image));
  Draft preview = HORUS_TRY(owner.open(header));
  const bool resumes = end_grants(preview, client).empty();
  if (resumes && !preview.policy().was_rekeyed(client)) return std::optional<Revocation>();
  HORUS_TRY(check_rekeyable(header.fields()));
  HORUS_TRY(check_changeable(image));
  static_cast<void>(expel_dead_writers(image));

  Millis changed_at = boot_time();
  if (resumes) {
    // The earlier run may have been killed before it told anyone.
    const Status notified = notify_clients(image);
    return Revocation{std::move(header), {}, when_all_have_heard(notified, changed_at)};
  }
  Coverage held;
  Changed changed =
      HORUS_TRY(change_image(image, owner, [&](const SignedHeader&, Draft& draft) -> Status {
        held = end_grants(draft, client);
        changed_at = boot_time();
        // Another owner may have just done the same.
        return held.empty() ? Status() : start_new_tree(image, draft, held);
      }));
  return Revocation{std::move(changed.header), std::move(held),
                    when_all_have_heard(changed.notified, changed_at)};
}

Result<uint64_t> finish_revocation(const StoredImage& image, Owner& owner,
                                   const Revocation& revocation, bool sweep,
                                   const FinishOptions& options) {
  const SignedHeader& header = revocation.header;
  Result<uint64_t> rewritten = 0;
  if (sweep) {
    rewritten = finish_sweeps(image, owner, header, options);
  } else if (const Status switched = wait_for_writers(image, header, options.wait); !switched) {
    rewritten = switched.error();
  }
  if (!rewritten)
    return rewritten.error().within("the grant is gone, but the keys are not changed");

  real_clock().sleep(revocation.heard_by - boot_time());
  if (sweep || header->sweeps.empty()) return rewritten;
  return fail(ErrorKind::busy,
              "the grant is gone and new writes are safe, but the old keys still open what is in "
              "{}; run this again without --no-sweep",
              format_coverage(unswept(header.fields())));
}

}  // namespace horus
