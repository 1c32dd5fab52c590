# Alerts for KDS nodes that Prometheus scrapes as the job "horus-kds".
groups:
  - name: horus-kds
    rules:
      - alert: HorusKdsNodeDown
        expr: up{job="horus-kds"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer. Clients use the other nodes."

      - alert: HorusKdsUnavailable
        expr: absent(horus_kds_ceph_up == 1)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No KDS node can serve. Open disks go on working, but none can be opened.

      - alert: HorusKdsCannotReachCeph
        expr: horus_kds_ceph_up == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot read headers from Ceph."

      - alert: HorusTicketUsedTwice
        expr: increase(horus_kds_ticket_reuses_total[1h]) > 0
        labels: {severity: critical}
        annotations:
          summary: Two parties used one job ticket, so it has leaked. The audit log names both.

      - alert: HorusKdsAuditFailing
        expr: horus_kds_audit_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot write its audit log, and by default then serves no keys."

      - alert: HorusKdsReloadFailed
        expr: horus_kds_last_reload_successful == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} runs on its old settings. horus-kds --check says why."

      - alert: HorusKdsCertificateExpiring
        expr: horus_kds_certificate_expiry_timestamp_seconds - time() < 30 * 86400
        labels: {severity: warning}
        annotations:
          summary: "The certificate of {{ $labels.instance }} expires within 30 days. Run rbd-horus pki renew."

      - alert: HorusKdsManyRefusals
        expr: sum by (instance, code) (rate(horus_kds_refusals_total[10m])) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps refusing requests as {{ $labels.code }}."

      - alert: HorusKdsAtConnectionLimit
        expr: rate(horus_kds_dropped_connections_total{reason="limit"}[5m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} turns connections away. Raise its limits, or add a node."
