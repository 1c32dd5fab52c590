#include "kds/metrics.h"

namespace horus::kds {
namespace {

constexpr std::array<std::string_view, kDrops> kDropNames = {
    "certificate", "tls", "handshake_timeout", "idle", "limit", "unread", "audit"};

std::string heading(std::string_view name, std::string_view help) {
  return fmt::format("# HELP horus_kds_{0} {1}\n# TYPE horus_kds_{0} {2}\n", name, help,
                     name.ends_with("_total") ? "counter" : "gauge");
}

std::string single(std::string_view name, std::string_view help, const Metric& metric) {
  return heading(name, help) + fmt::format("horus_kds_{} {}\n", name, metric.get());
}

}  // namespace

std::string Metrics::to_text() const {
  std::string text =
      single("opens_total", "Opens that were granted.", opens) +
      single("key_requests_total", "Requests for range keys that were granted.", key_requests) +
      single("keys_total", "Range keys handed out.", keys) +
      single("tickets_redeemed_total", "Tickets bound to their first holder.", tickets_redeemed) +
      single("ticket_reuses_total", "Uses of a ticket by a second party.", tickets_reused) +
      single("connections", "Open connections whose certificate was accepted.", connections) +
      single("handshakes_total", "Handshakes that succeeded.", handshakes) +
      single("header_reads_total", "Reads of a header from Ceph.", header_reads) +
      single("ceph_up", "Whether Ceph answered the last probe.", ceph_up) +
      single("audit_up", "Whether the last write to the audit log succeeded.", audit_up) +
      single("last_reload_successful", "Whether the settings in use are the newest.", reload_ok) +
      single("private_keys", "KDS keys that are loaded.", kds_keys) +
      single("certificate_expiry_timestamp_seconds", "When this node's certificate expires.",
             certificate_expiry);
  text += heading("header_read_seconds_total", "Time spent reading and opening headers.");
  text += fmt::format("horus_kds_header_read_seconds_total {:.6f}\n",
                      static_cast<double>(header_read_micros.get()) / 1e6);
  text += heading("refusals_total", "Requests that were refused.");
  for (size_t i = 0; i < refusals.size(); ++i) {
    text += fmt::format("horus_kds_refusals_total{{code=\"{}\"}} {}\n",
                        wire::code_name(static_cast<wire::Code>(i + 1)), refusals[i].get());
  }
  text += heading("dropped_connections_total", "Connections that this node ended.");
  for (size_t i = 0; i < drops.size(); ++i) {
    text += fmt::format("horus_kds_dropped_connections_total{{reason=\"{}\"}} {}\n", kDropNames[i],
                        drops[i].get());
  }
  return text;
}

}  // namespace horus::kds
