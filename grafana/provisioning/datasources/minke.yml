apiVersion: 1

datasources:
  - name: Minke
    uid: minke
    type: prometheus
    access: proxy
    url: http://localhost:9090
    jsonData:
      # Prometheus's scrape_interval, from which Grafana chooses the window of a rate.
      timeInterval: 15s
