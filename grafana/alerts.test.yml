# Each alert fires on one history, and not on a similar one: promtool test rules grafana/alerts.test.yml
rule_files:
  - alerts.yml

tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="minke",instance="a"}', values: 1 0x30}
    alert_rule_test:
      - alertname: MinkeServerDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, job: minke, instance: a}
            exp_annotations: {summary: "a does not answer."}
  - interval: 1m
    input_series:
      - {series: 'up{job="minke",instance="a"}', values: 1 1 1 1 0 1x30}
      - {series: 'up{job="other",instance="b"}', values: 0x30}
    alert_rule_test:
      - {alertname: MinkeServerDown, eval_time: 5m, exp_alerts: []}

  - interval: 1m
    input_series:
      - {series: 'minke_healthy{job="minke",instance="a"}', values: 1 0x30}
    alert_rule_test:
      - alertname: MinkeServerUnhealthy
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, job: minke, instance: a}
            exp_annotations: {summary: "a cannot write its log, or is out of touch with its cluster."}
  - interval: 1m
    input_series:
      - {series: 'minke_healthy{job="minke",instance="a"}', values: 1 1 1 1 1 0 1x30}
    alert_rule_test:
      - {alertname: MinkeServerUnhealthy, eval_time: 5m, exp_alerts: []}

  - interval: 1m
    input_series:
      - {series: 'minke_master{job="minke",instance="a"}', values: 0x30}
    alert_rule_test:
      - alertname: MinkeNoMaster
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, job: minke}
            exp_annotations: {summary: "No server of minke is master."}
  - interval: 1m
    input_series:
      - {series: 'minke_master{job="minke",instance="a"}', values: 0x30}
      - {series: 'minke_master{job="minke",instance="b"}', values: 1x30}
    alert_rule_test:
      - {alertname: MinkeNoMaster, eval_time: 5m, exp_alerts: []}

  - interval: 1m
    input_series:
      - {series: 'minke_damaged_files{job="minke",instance="a"}', values: 1x30}
    alert_rule_test:
      - alertname: MinkeDamagedFile
        eval_time: 0m
        exp_alerts:
          - exp_labels: {severity: critical, job: minke, instance: a}
            exp_annotations: {summary: "a has met 1 damaged or missing file(s). Its log names them."}
  - interval: 1m
    input_series:
      - {series: 'minke_damaged_files{job="minke",instance="a"}', values: 0x30}
    alert_rule_test:
      - {alertname: MinkeDamagedFile, eval_time: 0m, exp_alerts: []}

  - interval: 1m
    input_series:
      - {series: 'minke_table_unavailable_regions{job="minke",instance="a",table="t"}', values: 1x30}
    alert_rule_test:
      - alertname: MinkeRegionsUnavailable
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, job: minke, instance: a, table: t}
            exp_annotations: {summary: "1 region(s) of t are not served by a."}
  - interval: 1m
    input_series:
      - {series: 'minke_table_unavailable_regions{job="minke",instance="a",table="t"}', values: 0 0 0 0 1 1 0x30}
    alert_rule_test:
      - {alertname: MinkeRegionsUnavailable, eval_time: 5m, exp_alerts: []}

  - interval: 1m
    input_series:
      - {series: 'minke_operation_errors_total{job="minke",instance="a",operation="put",error="storage"}', values: 0 0 0 1x30}
    alert_rule_test:
      - alertname: MinkeStorageErrors
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, job: minke, instance: a}
            exp_annotations: {summary: "a fails to read or write its storage."}
  - interval: 1m
    input_series:
      - {series: 'minke_flush_failures_total{job="minke",instance="a"}', values: 0 0 0 1x30}
      - {series: 'minke_storage_errors_total{job="minke",instance="b"}', values: 0 0 0 1x30}
    alert_rule_test:
      - alertname: MinkeStorageErrors
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, job: minke, instance: a}
            exp_annotations: {summary: "a fails to read or write its storage."}
          - exp_labels: {severity: critical, job: minke, instance: b}
            exp_annotations: {summary: "b fails to read or write its storage."}
  - interval: 1m
    input_series:
      - {series: 'minke_operation_errors_total{job="minke",instance="a",operation="put",error="invalid"}', values: 0+9x30}
      - {series: 'minke_flush_failures_total{job="minke",instance="a"}', values: 3x30}
    alert_rule_test:
      - {alertname: MinkeStorageErrors, eval_time: 5m, exp_alerts: []}

  - interval: 1m
    input_series:
      - {series: 'minke_compaction_failures_total{job="minke",instance="a"}', values: 0+6x30}
    alert_rule_test:
      - alertname: MinkeCompactionsFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, job: minke, instance: a}
            exp_annotations: {summary: "Compactions keep failing on a."}
  - interval: 1m
    input_series:
      - {series: 'minke_compaction_failures_total{job="minke",instance="a"}', values: 0x17 1x12}
    alert_rule_test:
      - {alertname: MinkeCompactionsFailing, eval_time: 20m, exp_alerts: []}

  - interval: 1m
    input_series:
      - {series: 'minke_operation_errors_total{job="minke",instance="a",operation="put",error="busy"}', values: 0+10x30}
      - {series: 'minke_operations_total{job="minke",instance="a",operation="put"}', values: 0+100x30}
    alert_rule_test:
      - alertname: MinkeRequestsTurnedAway
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, job: minke, instance: a}
            exp_annotations: {summary: "a turns 10% of operations away."}
  - interval: 1m
    input_series:
      - {series: 'minke_operation_errors_total{job="minke",instance="a",operation="put",error="busy"}', values: 0+4x30}
      - {series: 'minke_operations_total{job="minke",instance="a",operation="put"}', values: 0+100x30}
    alert_rule_test:
      - {alertname: MinkeRequestsTurnedAway, eval_time: 10m, exp_alerts: []}

  - interval: 1m
    input_series:
      - {series: 'minke_stalled_regions{job="minke",instance="a"}', values: 1x30}
    alert_rule_test:
      - alertname: MinkeWritesStalled
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, job: minke, instance: a}
            exp_annotations: {summary: "1 region(s) on a take no writes until compactions catch up."}
  - interval: 1m
    input_series:
      - {series: 'minke_stalled_regions{job="minke",instance="a"}', values: 0x7 1x30}
    alert_rule_test:
      - {alertname: MinkeWritesStalled, eval_time: 10m, exp_alerts: []}

  - interval: 1m
    input_series:
      - {series: 'minke_compaction_paused{job="minke",instance="a"}', values: 1x130}
    alert_rule_test:
      - alertname: MinkeCompactionPaused
        eval_time: 125m
        exp_alerts:
          - exp_labels: {severity: warning, job: minke}
            exp_annotations: {summary: "Compactions of minke have been off for 2 hours."}
  - interval: 1m
    input_series:
      - {series: 'minke_compaction_paused{job="minke",instance="a"}', values: 0x9 1x130}
    alert_rule_test:
      - {alertname: MinkeCompactionPaused, eval_time: 125m, exp_alerts: []}

  - interval: 1m
    input_series:
      - {series: 'minke_compaction_paused{job="minke",instance="a"}', values: 1x30}
      - {series: 'minke_family_max_store_files{job="minke",instance="a",table="t",family="f"}', values: 40x30}
    alert_rule_test:
      - alertname: MinkeFilesPileUp
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, job: minke, table: t}
            exp_annotations: {summary: "Compactions are off, and a region of t has 40 files in one family."}
  - interval: 1m
    input_series:
      - {series: 'minke_compaction_paused{job="minke",instance="a"}', values: 0x30}
      - {series: 'minke_family_max_store_files{job="minke",instance="a",table="t",family="f"}', values: 40x30}
    alert_rule_test:
      - {alertname: MinkeFilesPileUp, eval_time: 10m, exp_alerts: []}

  - interval: 1m
    input_series:
      - {series: 'minke_log_sync_duration_seconds_bucket{job="minke",instance="a",le="1"}', values: 0+95x30}
      - {series: 'minke_log_sync_duration_seconds_bucket{job="minke",instance="a",le="2.5"}', values: 0+100x30}
      - {series: 'minke_log_sync_duration_seconds_bucket{job="minke",instance="a",le="+Inf"}', values: 0+100x30}
    alert_rule_test:
      - alertname: MinkeSlowLogSyncs
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, job: minke, instance: a}
            exp_annotations: {summary: "Over 1% of the log's syncs on a take more than 1 s."}
  - interval: 1m
    input_series:
      - {series: 'minke_log_sync_duration_seconds_bucket{job="minke",instance="a",le="1"}', values: 0+995x30}
      - {series: 'minke_log_sync_duration_seconds_bucket{job="minke",instance="a",le="2.5"}', values: 0+1000x30}
      - {series: 'minke_log_sync_duration_seconds_bucket{job="minke",instance="a",le="+Inf"}', values: 0+1000x30}
    alert_rule_test:
      - {alertname: MinkeSlowLogSyncs, eval_time: 20m, exp_alerts: []}

  - interval: 1m
    input_series:
      - {series: 'minke_slow_requests_total{job="minke",instance="a"}', values: 0+10x30}
      - {series: 'minke_requests_total{job="minke",instance="a",kind="batch"}', values: 0+100x30}
    alert_rule_test:
      - alertname: MinkeSlowRequests
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, job: minke, instance: a}
            exp_annotations: {summary: "10% of requests to a are slow. Its log names them."}
  - interval: 1m
    input_series:
      - {series: 'minke_slow_requests_total{job="minke",instance="a"}', values: 0+5x30}
      - {series: 'minke_requests_total{job="minke",instance="a",kind="batch"}', values: 0+1000x30}
    alert_rule_test:
      - {alertname: MinkeSlowRequests, eval_time: 20m, exp_alerts: []}

  - interval: 1m
    input_series:
      - {series: 'minke_actor_restarts_total{job="minke",instance="a",actor="region"}', values: 0x10 1x30}
    alert_rule_test:
      - alertname: MinkeActorRestarted
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, job: minke, instance: a}
            exp_annotations: {summary: "a has replaced an actor, after a panic or the loss of its session."}
  - interval: 1m
    input_series:
      - {series: 'minke_actor_restarts_total{job="minke",instance="a",actor="region"}', values: 0 1x30}
    alert_rule_test:
      - {alertname: MinkeActorRestarted, eval_time: 20m, exp_alerts: []}

  - interval: 1m
    input_series:
      - {series: 'minke_coprocessor_call_failures_total{job="minke",instance="a",coprocessor="t"}', values: 0+20x30}
      - {series: 'minke_coprocessor_call_duration_seconds_count{job="minke",instance="a",coprocessor="t"}', values: 0+100x30}
    alert_rule_test:
      - alertname: MinkeCoprocessorFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, job: minke, coprocessor: t}
            exp_annotations: {summary: "t refuses or fails over 10% of its calls."}
  - interval: 1m
    input_series:
      - {series: 'minke_coprocessor_call_failures_total{job="minke",instance="a",coprocessor="t"}', values: 0+5x30}
      - {series: 'minke_coprocessor_call_duration_seconds_count{job="minke",instance="a",coprocessor="t"}', values: 0+100x30}
    alert_rule_test:
      - {alertname: MinkeCoprocessorFailing, eval_time: 20m, exp_alerts: []}

  - interval: 1m
    input_series:
      - {series: 'minke_last_backup_age_seconds{job="minke",instance="a"}', values: 97200x30}
    alert_rule_test:
      - alertname: MinkeBackupOld
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, job: minke}
            exp_annotations: {summary: "The last backup of minke succeeded 1d 3h 0m 0s ago."}
  - interval: 1m
    input_series:
      - {series: 'minke_last_backup_age_seconds{job="minke",instance="a"}', values: 97200x30}
      - {series: 'minke_last_backup_age_seconds{job="minke",instance="b"}', values: 90000x30}
    alert_rule_test:
      - {alertname: MinkeBackupOld, eval_time: 5m, exp_alerts: []}

  - interval: 1m
    input_series:
      - {series: 'minke_certificate_expiry_timestamp_seconds{job="minke",instance="a",file="authority"}', values: 1123500x30}
    alert_rule_test:
      - alertname: MinkeCertificateExpires
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, job: minke, instance: a, file: authority}
            exp_annotations: {summary: "The authority of a expires in 13d 0h 0m 0s."}
  - interval: 1m
    input_series:
      - {series: 'minke_certificate_expiry_timestamp_seconds{job="minke",instance="a",file="authority"}', values: 1296000x30}
    alert_rule_test:
      - {alertname: MinkeCertificateExpires, eval_time: 5m, exp_alerts: []}

  - interval: 1m
    input_series:
      - {series: 'minke_certificate_reload_failed{job="minke",instance="a"}', values: 0 1x30}
    alert_rule_test:
      - alertname: MinkeCertificateRefused
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, job: minke, instance: a}
            exp_annotations: {summary: "a cannot use its new certificates, and could not start with them."}
  - interval: 1m
    input_series:
      - {series: 'minke_certificate_reload_failed{job="minke",instance="a"}', values: 0x7 1 1 1 0x30}
    alert_rule_test:
      - {alertname: MinkeCertificateRefused, eval_time: 10m, exp_alerts: []}
