# Prometheus alerting rules for otel-bridge. List this file under `rule_files`.
groups:
  - name: otel-bridge
    rules:
      - alert: OtelBridgeRetryStorm
        # A series appears with its first storm, which `increase` alone would miss.
        expr: >
          sum by (tenant, service, operation) (
            (otel_bridge_operation_storms_total unless otel_bridge_operation_storms_total offset 10m)
            or increase(otel_bridge_operation_storms_total[10m])
          ) >= 5
        labels: {severity: warning}
        annotations:
          summary: Nested retries are multiplying the calls of {{ $labels.operation }} in {{ $labels.service }}.
          description: The collector's log names the layers and an example graph, after "retry storm".
      - alert: OtelBridgeLosesSpans
        expr: increase(otel_bridge_spans_lost_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: Spans are lost, for the reason {{ $labels.reason }}.
      - alert: OtelBridgeLosesRecords
        expr: >
          increase(otel_bridge_records_rejected_total[10m]) > 0 or increase(otel_bridge_records_lost_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: The backend rejects records, or the store is damaged.
      - alert: OtelBridgeBackendFailing
        expr: otel_bridge_backlog_age_seconds > 300
        labels: {severity: warning}
        annotations:
          summary: Records have waited over five minutes for the backend.
      - alert: OtelBridgeDiskFilling
        expr: otel_bridge_disk_used_bytes / otel_bridge_disk_limit_bytes > 0.5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Over half of max_disk is used, so back-pressure is near.
      - alert: OtelBridgeRefusing
        expr: otel_bridge_refusing == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Senders are asked to retry, and will soon drop spans.
      - alert: OtelBridgeBadRequests
        expr: increase(otel_bridge_requests_total{outcome=~"too_large|malformed|unauthenticated"}[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: Requests are refused as {{ $labels.outcome }}.
