#include <algorithm>
#include <array>

#include "common/base/text.h"
#include "librbd-horus/cli/header_report.h"
#include "librbd-horus/cli/new_image.h"
#include "librbd-horus/cli/target.h"
#include "librbd-horus/client/settings.h"
#include "librbd-horus/ops/lockboxes.h"
#include "librbd-horus/ops/writers.h"

// lockbox add, remove, passwd and replace.
namespace horus::cli {
namespace {

constexpr Parameter kNewPassphrase{"--new-passphrase-file", "FILE",
                                   "the new passphrase; - is standard input"};
constexpr Parameter kFence{"--fence", "", "blocklist writers that do not answer"};
constexpr Parameter kId{"ID", "", "a number from `lockbox list`"};

Result<std::vector<Recipient>> named_keys(const Call& call) {
  std::vector<Recipient> keys;
  for (const std::string& path : call.texts("--recipient")) {
    keys.push_back(HORUS_TRY(load_recipient(path)));
  }
  for (const std::string& path : call.texts("--kds-key")) {
    keys.push_back(HORUS_TRY(load_kds_recipient(path)));
  }
  return keys;
}

Result<SecretBytes> new_passphrase(Call& call) {
  const std::string path = call.text(kNewPassphrase.name);
  if (path.empty() && !Call::on_terminal()) {
    return fail(ErrorKind::invalid, "give {}, or see --help for other kinds of lockbox",
                kNewPassphrase.name);
  }
  return call.passphrase(path.empty() ? "-" : path, "New passphrase", true);
}

Result<Lockbox> numbered_lockbox(const Call& call, const Header& header) {
  const std::optional<uint64_t> id = HORUS_TRY(call.number(kId.name));
  const auto found = std::ranges::find(header.lockboxes, id.value_or(0), &Lockbox::id);
  if (found != header.lockboxes.end()) return *found;
  return fail(ErrorKind::invalid, "there is no lockbox {}; see `rbd-horus lockbox list`",
              call.text(kId.name));
}

Status apply(const Call& call, const StoredImage& image, Owner& owner, LockboxChange change) {
  change.fence = call.has(kFence.name);
  const LockboxOutcome outcome = HORUS_TRY(change_lockboxes(image, owner, change));
  std::vector<std::string> done;
  if (!outcome.added.empty()) done.push_back("added " + describe_lockboxes(outcome.added));
  if (!outcome.removed.empty()) done.push_back("removed " + describe_lockboxes(outcome.removed));
  if (!outcome.rewrapped.empty()) {
    done.push_back("wrapped anew " + describe_lockboxes(outcome.rewrapped));
  }
  if (change.add.passphrase && outcome.added.empty() && !done.empty()) {
    done.emplace_back("the new passphrase has a lockbox already");
  }
  if (done.empty()) done.emplace_back("it has that lockbox already");
  call.say(fmt::format("{}: {}.", image.name().spec(), join(done, "; ")));
  if (!change.recovery_key_file.empty()) say_recovery_key(call);
  if (outcome.removed.empty() || !outcome.settled) return outcome.settled;

  if (outcome.header->cipher == Cipher::xts) {
    Call::warn(
        fmt::format("{}: the keys of an aes-256-xts image cannot change, so the old secret "
                    "with an old header still opens all of it, later writes too; "
                    "`rbd-horus convert` makes a copy with new keys",
                    image.name().spec()));
  } else if (!call.has(kAll.name)) {
    call.say(
        "With an old header, the old secret opens what was written before now, until "
        "`rbd-horus rekey` rewrites it.");
  }
  return {};
}

// A passphrase cannot endorse, but a recipient whose own identity file is at hand can.
void let_recipient_endorse(const Call& call, const Header& header, OwnerCredentials& credentials) {
  if (credentials.identity || !header.endorsements.empty()) return;
  for (const std::string& path : call.texts("--recipient")) {
    if (Result<Identity> identity = load_identity(path))
      credentials.identity = std::move(identity->keys);
  }
}

Status add_to(Call& call, const StoredImage& image) {
  const ClientSettings settings = HORUS_TRY(call.settings(image.name()));
  OwnerCredentials credentials = HORUS_TRY(call.credentials(image.name()));
  let_recipient_endorse(call, HORUS_TRY(load_own_header(image)).fields(), credentials);
  LockboxChange change{.add = {.label = call.text("--label")}};
  change.recovery_key_file = HORUS_TRY(recovery_key_file(call));
  change.add.keys = HORUS_TRY(named_keys(call));
  change.add.cost = HORUS_TRY(pbkdf_cost(call, settings.format.cost));
  if (call.has("--vault-key")) {
    VaultSettings vault = settings.vault;
    vault.key = call.text("--vault-key");
    change.add.vault = HORUS_TRY(make_vault_client(vault));
  }
  if (call.has(kNewPassphrase.name) || (change.add.empty() && change.recovery_key_file.empty())) {
    change.add.passphrase = HORUS_TRY(new_passphrase(call));
  }
  Owner owner(std::move(credentials));
  return apply(call, image, owner, std::move(change));
}

Status add(Call& call) {
  if (call.has(kAll.name) && call.has(kRecoveryKeyOut.name)) {
    return fail(ErrorKind::invalid, "each image gets a recovery key of its own; name one IMAGE");
  }
  return on_image_or_pool(call, [&](const StoredImage& image) { return add_to(call, image); });
}

Result<std::vector<Lockbox>> chosen_lockboxes(const Call& call, const Header& header) {
  const std::vector<Recipient> keys = HORUS_TRY(named_keys(call));
  const uint32_t id = call.has(kId.name) ? HORUS_TRY(numbered_lockbox(call, header)).id : 0;
  std::vector<Lockbox> chosen;
  for (const Lockbox& box : header.lockboxes) {
    const bool by_vault =
        box.kind == LockboxKind::vault && box.vault_key == call.text("--vault-key");
    const bool by_label = call.has("--label") && box.label == call.text("--label");
    const bool by_key = std::ranges::count(keys, box.recipient, &Recipient::sealing) != 0;
    if (box.id == id || by_vault || by_label || by_key) chosen.push_back(box);
  }
  return chosen;
}

// The image lacks the lockbox, perhaps because an earlier run removed it and got no further.
Status finish_earlier_run(Call& call, const StoredImage& image) {
  const bool fence = call.has(kFence.name);
  if (fence) HORUS_TRY(call.confirm("blocklist any of its writers that do not answer"));
  return finish_removal(image, fence);
}

Status remove_from(Call& call, const StoredImage& image) {
  const std::vector<Lockbox> chosen =
      HORUS_TRY(chosen_lockboxes(call, HORUS_TRY(load_header(image.header_store())).fields()));
  if (chosen.empty() && call.has(kAll.name)) return finish_earlier_run(call, image);
  if (chosen.empty()) {
    return fail(ErrorKind::not_found, "it has no such lockbox; see `rbd-horus lockbox list`");
  }
  HORUS_TRY(call.confirm(fmt::format("remove {}, and cut off any client that opened the image so",
                                     describe_lockboxes(chosen))));
  LockboxChange change;
  for (const Lockbox& lockbox : chosen) change.remove.push_back(lockbox.recipient);
  return as_owner(call, image, [&](const StoredImage&, Owner& owner) {
    return apply(call, image, owner, std::move(change));
  });
}

Status remove_chosen(Call& call) {
  const auto given = [&](std::string_view name) { return call.has(name); };
  if (std::ranges::none_of(std::array{"ID", "--recipient", "--kds-key", "--vault-key", "--label"},
                           given)) {
    return fail(ErrorKind::invalid,
                "name the lockbox by its ID, or by --recipient, --kds-key, --vault-key or --label");
  }
  return on_image_or_pool(call, [&](const StoredImage& image) { return remove_from(call, image); });
}

Status change_passphrase(Call& call, const StoredImage& image, Owner& owner) {
  const Lockbox old = HORUS_TRY(
      call.has(kId.name) ? numbered_lockbox(call, HORUS_TRY(load_own_header(image)).fields())
                         : passphrase_to_replace(image, owner));
  if (old.kind != LockboxKind::passphrase || is_recovery_key(old)) {
    return fail(ErrorKind::invalid, "{} has no passphrase to change; add another and remove it",
                describe_lockboxes({old}));
  }
  if (std::ranges::any_of(HORUS_TRY(list_writers(image)), &WriterStatus::watching)) {
    HORUS_TRY(
        call.confirm("cut off any of its running clients that opened it with the old passphrase"));
  }
  LockboxChange change{.remove = {old.recipient}, .add = {.label = old.label}};
  change.add.cost = HORUS_TRY(pbkdf_cost(call, old.cost));
  change.add.passphrase = HORUS_TRY(new_passphrase(call));
  return apply(call, image, owner, std::move(change));
}

Status passwd(Call& call) {
  return on_owned_image(call, [&](const StoredImage& image, Owner& owner) {
    return change_passphrase(call, image, owner);
  });
}

Status replace(Call& call) {
  const Recipient old = HORUS_TRY(load_kds_recipient(call.text("--old-kds-key")));
  const Recipient next = HORUS_TRY(load_kds_recipient(call.text("--kds-key")));
  if (old.sealing == next.sealing) return fail(ErrorKind::invalid, "the two keys are the same");
  return on_image_or_pool(call, [&](const StoredImage& image) -> Status {
    const SignedHeader header = HORUS_TRY(load_header(image.header_store()));
    if (find_lockbox(header.fields(), old.sealing) == nullptr) {
      call.say(fmt::format("{}: it has no lockbox for the old key.", image.name().spec()));
      return finish_earlier_run(call, image);
    }
    return as_owner(call, image, [&](const StoredImage&, Owner& owner) {
      return apply(call, image, owner, {.remove = {old.sealing}, .add = {.keys = {next}}});
    });
  });
}

Verb describe_add() {
  return {
      .name = "lockbox add",
      .summary = "Let another passphrase, identity, KDS or Vault key open an image",
      .details =
          "Every kind but a KDS makes a full owner. An identity or a KDS also needs the "
          "image endorsed by an owner whom it trusts, which an --identity given here does.",
      .parameters = {kImageUnlessAll,
                     kAll,
                     kNewPassphrase,
                     {"--recipient", "FILE", "an identity's public keys", Count::repeated},
                     {"--kds-key", "FILE", "a KDS cluster's public key", Count::repeated},
                     {"--vault-key", "NAME", "a key of Vault's transit engine"},
                     kRecoveryKeyOut,
                     kPbkdfMemory,
                     {"--label", "TEXT", "a name for the new lockbox"}},
      .shared = kCeph | kOwner | kYes,
      .examples =
          {"rbd-horus lockbox add rbd/disk --passphrase-file pass.txt --new-passphrase-file "
           "second.txt",
           "rbd-horus lockbox add --all vms --recipient site/bob.pub --identity site/owner.pem"},
      .run = add};
}

Verb describe_remove() {
  return {.name = "lockbox remove",
          .aliases = "rm",
          .summary = "Take away a lockbox, and replace the keys that it held",
          .details =
              "The image gets a new master key and, with aes-256-gcm, a new write tree. The other "
              "lockboxes keep working without their secrets being given. It succeeds once every "
              "writer uses the new tree: from then on the old secret opens nothing that is "
              "written, even with an old header. It never removes the last owner.",
          .parameters = {kImageUnlessAll,
                         kId,
                         kAll,
                         {"--recipient", "FILE", "this identity's lockbox", Count::repeated},
                         {"--kds-key", "FILE", "this KDS key's lockbox", Count::repeated},
                         {"--vault-key", "NAME", "this Vault key's lockbox"},
                         {"--label", "TEXT", "the lockboxes with this label"},
                         kFence},
          .shared = kCeph | kOwner | kYes,
          .examples = {"rbd-horus lockbox remove rbd/disk 2 --passphrase-file pass.txt --yes",
                       "rbd-horus lockbox remove --all vms --recipient site/alice.pub --identity "
                       "site/bob.pem --yes"},
          .run = remove_chosen};
}

Verb describe_passwd() {
  return {.name = "lockbox passwd",
          .summary = "Change a passphrase, and replace the keys that it held",
          .details =
              "It is `lockbox add` and `lockbox remove` in one change. Without ID it changes the "
              "passphrase that is given; for someone who has forgotten it and gives a recovery key "
              "or an identity, the image's only passphrase. While clients are writing it needs "
              "--yes, as those that used the old passphrase lose their keys.",
          .parameters = {kImage, kId, kNewPassphrase, kPbkdfMemory, kFence},
          .shared = kCeph | kOwner | kYes,
          .examples = {"rbd-horus lockbox passwd rbd/disk --passphrase-file old.txt "
                       "--new-passphrase-file new.txt"},
          .run = passwd};
}

Verb describe_replace() {
  return {.name = "lockbox replace",
          .summary = "Move images from one KDS key to another",
          .details =
              "It is `lockbox add` and `lockbox remove` in one change, for images that have "
              "the old key. The KDS nodes must have loaded the new key first. `list "
              "--kds-key` shows the images that are left.",
          .parameters = {kImageUnlessAll,
                         kAll,
                         {"--old-kds-key", "FILE", "the public key to leave", Count::required},
                         {"--kds-key", "FILE", "the public key to move to", Count::required},
                         kFence},
          .shared = kCeph | kOwner | kYes,
          .examples = {"rbd-horus lockbox replace --all vms --old-kds-key site/kds-old.pub "
                       "--kds-key site/kds.pub --identity site/owner.pem"},
          .run = replace};
}

const Registration kAdd(describe_add);
const Registration kRemove(describe_remove);
const Registration kPasswd(describe_passwd);
const Registration kReplace(describe_replace);

}  // namespace
}  // namespace horus::cli
