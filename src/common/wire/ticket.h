#pragma once

#include <string>
#include <vector>

#include "common/wire/messages.h"

// Job tickets, as docs/protocol.md gives them. A ticket names a share of a grant in the header,
// and is signed by that grant's ticket key. The signature is the secret.
namespace horus::wire {

inline constexpr size_t kMaxTicketFileBytes = 256 * kKiB;

struct Ticket {
  std::string uuid;    // the image's
  std::string client;  // the name that the grant knows its holder by
  UnixSeconds redeem_by = 0;
  UnixSeconds expires = 0;
  VerifyingKey key;
};

SecretBytes sign_ticket(const Ticket& ticket, const SigningKey& key);
// Checks the signature against the ticket's own key. That means something only if the image's
// policy has a grant with that key.
Result<Ticket> decode_ticket(ByteView bytes);
// Names a ticket in public, and tells nothing of its signature.
std::string ticket_id(const Ticket& ticket);

// One line of a ticket file, with its line end. With a recipient, only that identity can read it.
Result<SecretBytes> ticket_line(ByteView ticket, const std::optional<SealingKey>& recipient);
// Every ticket in a file's text; never empty. `key` opens sealed ones, and may be null.
Result<std::vector<SecretBytes>> parse_ticket_file(std::string_view text, const OpeningKey* key);

HolderProof prove_holder(const SigningKey& key, ByteView certificate);
[[nodiscard]] bool check_holder(const HolderProof& proof, ByteView certificate);

}  // namespace horus::wire
