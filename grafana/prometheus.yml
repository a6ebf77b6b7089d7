# Scrapes Minke and evaluates its alerts: prometheus --config.file grafana/prometheus.yml
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  # One job for each cluster, with a name that begins with "minke".
  - job_name: minke
    # With TLS and access control, and the token of a user in `metrics_users`:
    # scheme: https
    # tls_config: {ca_file: /etc/prometheus/minke-ca.pem}
    # authorization: {credentials_file: /etc/prometheus/minke.token}
    static_configs:
      # The `http` address of every server.
      - targets: ["127.0.0.1:7441"]
