apiVersion: 1

providers:
  - name: minke
    type: file
    options:
      path: /var/lib/grafana/dashboards/minke
