# docs/monitoring.md says what to do about each.
groups:
  - name: minke
    rules:
      - alert: MinkeServerDown
        expr: up{job=~"minke.*"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer."

      - alert: MinkeServerUnhealthy
        expr: minke_healthy == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot write its log, or is out of touch with its cluster."

      - alert: MinkeNoMaster
        expr: max by (job) (minke_master) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No server of {{ $labels.job }} is master."

      - alert: MinkeDamagedFile
        expr: minke_damaged_files > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has met {{ $value }} damaged or missing file(s). Its log names them."

      - alert: MinkeRegionsUnavailable
        expr: minke_table_unavailable_regions > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} region(s) of {{ $labels.table }} are not served by {{ $labels.instance }}."

      - alert: MinkeStorageErrors
        expr: >-
          sum by (job, instance) (increase(minke_operation_errors_total{error=~"storage|outcome_unknown"}[5m])) > 0
          or increase(minke_flush_failures_total[5m]) > 0
          or increase(minke_storage_errors_total[5m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} fails to read or write its storage."

      - alert: MinkeCompactionsFailing
        expr: increase(minke_compaction_failures_total[5m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Compactions keep failing on {{ $labels.instance }}."

      - alert: MinkeRequestsTurnedAway
        expr: >-
          sum by (job, instance) (rate(minke_operation_errors_total{error=~"busy|unavailable"}[2m]))
          / sum by (job, instance) (rate(minke_operations_total[2m])) > 0.05
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} turns {{ $value | humanizePercentage }} of operations away."

      - alert: MinkeWritesStalled
        expr: minke_stalled_regions > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} region(s) on {{ $labels.instance }} take no writes until compactions catch up."

      - alert: MinkeCompactionPaused
        expr: max by (job) (minke_compaction_paused) == 1
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: "Compactions of {{ $labels.job }} have been off for 2 hours."

      - alert: MinkeFilesPileUp
        expr: >-
          max by (job, table) (minke_family_max_store_files) >= 32
          and on (job) max by (job) (minke_compaction_paused) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Compactions are off, and a region of {{ $labels.table }} has {{ $value }} files in one family."

      - alert: MinkeSlowLogSyncs
        expr: histogram_quantile(0.99, rate(minke_log_sync_duration_seconds_bucket[5m])) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over 1% of the log's syncs on {{ $labels.instance }} take more than 1 s."

      - alert: MinkeSlowRequests
        expr: >-
          rate(minke_slow_requests_total[5m])
          / on (job, instance) sum by (job, instance) (rate(minke_requests_total[5m])) > 0.01
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests to {{ $labels.instance }} are slow. Its log names them."

      - alert: MinkeActorRestarted
        expr: sum by (job, instance) (increase(minke_actor_restarts_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has replaced an actor, after a panic or the loss of its session."

      - alert: MinkeBackupOld
        expr: min by (job) (minke_last_backup_age_seconds) > 26 * 3600
        labels: {severity: warning}
        annotations:
          summary: "The last backup of {{ $labels.job }} succeeded {{ $value | humanizeDuration }} ago."

      - alert: MinkeCertificateExpires
        expr: minke_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.file }} of {{ $labels.instance }} expires in {{ $value | humanizeDuration }}."

      - alert: MinkeCertificateRefused
        expr: minke_certificate_reload_failed == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot use its new certificates, and could not start with them."

      - alert: MinkeCoprocessorFailing
        expr: >-
          sum by (job, coprocessor) (rate(minke_coprocessor_call_failures_total[5m]))
          / sum by (job, coprocessor) (rate(minke_coprocessor_call_duration_seconds_count[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.coprocessor }} refuses or fails over 10% of its calls."
