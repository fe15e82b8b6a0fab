{{/* The configuration of the stock Collectors. */}}
{{- define "otel-bridge.routerConfig" -}}
{{- $common := include "otel-bridge.routerCommon" . | fromYaml }}
{{- $ofMode := include (printf "otel-bridge.routerFor.%s" .Values.mode) . | fromYaml }}
{{- if .Values.settings.tenants }}
{{- $common = mergeOverwrite $common (include "otel-bridge.routerTenants" . | fromYaml) }}
{{- end }}
{{- mergeOverwrite $common $ofMode .Values.router.config | toYaml }}
{{- end }}

{{- define "otel-bridge.routerCommon" -}}
receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ":4317"
        # Half of what a replica takes, which leaves room for batching.
        max_recv_msg_size_mib: 32
        # Senders reconnect now and then, so a new router gets its share of them.
        keepalive:
          server_parameters: {max_connection_age: 1m, max_connection_age_grace: 1m}
      http:
        endpoint: ":4318"
        max_request_body_size: {{ mul 32 1048576 }}
processors:
  memory_limiter:
    check_interval: 250ms
    limit_mib: {{ int .Values.router.memoryMiB }}
extensions:
  health_check:
    endpoint: ":13133"
service:
  extensions: [health_check]
  telemetry:
    metrics:
      readers:
        - pull: {exporter: {prometheus: {host: 0.0.0.0, port: 8888}}}
{{- end }}

{{/*
A balancer can have no queue on disk for each replica, and one shared queue would stall behind a replica that is
away. So it balances over ports of the router itself, and each port leads to one replica's queue.
*/}}
{{- define "otel-bridge.routerFor.routing" -}}
{{- $ordinals := until (include "otel-bridge.podCount" . | int) -}}
receivers:
  {{- range $ordinals }}
  otlp/replica-{{ . }}:
    protocols:
      grpc: {endpoint: {{ include "otel-bridge.queueAddress" . }}, max_recv_msg_size_mib: 64}
  {{- end }}
{{- if include "otel-bridge.routerHasDisk" . }}
extensions:
  file_storage:
    directory: /var/lib/router/queues
    create_directory: true
    directory_permissions: "0700"
    fsync: true
{{- end }}
processors:
  # `routing_key: traceID` hashes a span's trace id as 16 bytes but a log record's as hex text, which
  # parts them. So log records go by service.name, set to those bytes: otel-bridge reads only the
  # tenant in a log record's resource. Decoding a URL is the only way that OTTL has from hex to bytes.
  transform/log_key:
    error_mode: propagate
    log_statements:
      - set(log.cache["url"], log.trace_id.string)
      - replace_pattern(log.cache["url"], "(..)", "%$$1")
      - set(log.attributes["otel_bridge.route"], URL(Concat(["/#", log.cache["url"]], ""))["url.fragment"])
  groupbyattrs/log_key:
    keys: [otel_bridge.route]
  transform/log_service:
    error_mode: propagate
    log_statements:
      - set(resource.attributes["service.name"], resource.attributes["otel_bridge.route"])
      - keep_keys(resource.attributes, ["service.name"{{ if .Values.settings.tenants }}, "otel_bridge.tenant"{{ end }}])
exporters:
  load_balancing/spans:
    routing_key: traceID
    {{- include "otel-bridge.balancer" . | nindent 4 }}
  load_balancing/logs:
    routing_key: service
    {{- include "otel-bridge.balancer" . | nindent 4 }}
  {{- range $ordinals }}
  otlp_grpc/replica-{{ . }}:
    endpoint: {{ include "otel-bridge.name" $ }}-{{ . }}.{{ $.Release.Namespace }}.svc:4317
    {{- include "otel-bridge.replicaQueue" $ | nindent 4 }}
  {{- end }}
service:
  {{- if include "otel-bridge.routerHasDisk" . }}
  extensions: [health_check, file_storage]
  {{- end }}
  pipelines:
    {{- range $n := $ordinals }}
    {{- range list "traces" "logs" }}
    {{ . }}/replica-{{ $n }}: {receivers: [otlp/replica-{{ $n }}], exporters: [otlp_grpc/replica-{{ $n }}]}
    {{- end }}
    {{- end }}
    traces:
      receivers: [otlp]
      processors: [{{ include "otel-bridge.firstProcessors" . }}]
      exporters: [load_balancing/spans]
    logs:
      receivers: [otlp]
      processors: [{{ include "otel-bridge.firstProcessors" . }}, transform/log_key, groupbyattrs/log_key, transform/log_service]
      exporters: [load_balancing/logs]
{{- end }}

{{- define "otel-bridge.routerHasDisk" -}}
{{- if and (eq .Values.mode "routing") (not .Values.router.waitForReplicas) }}true{{ end }}
{{- end }}

{{- define "otel-bridge.queueAddress" -}}
"127.0.0.1:{{ add 20000 . }}"
{{- end }}

{{- define "otel-bridge.balancer" -}}
# The ring is a hash of these addresses, so no restart changes it.
resolver:
  static:
    hostnames:
      {{- range until (int .Values.replicas) }}
      - {{ include "otel-bridge.queueAddress" . }}
      {{- end }}
# It holds nothing that was acknowledged: it only lets small requests share a write to the disk.
sending_queue:
  wait_for_result: true
  sizer: bytes
  queue_size: {{ mul .Values.router.queueMiB 1048576 }}
  num_consumers: 64
  batch: {sizer: bytes, min_size: 262144, flush_timeout: 20ms}
protocol:
  otlp:
    tls: {insecure: true}
    compression: none
    timeout: 30s
    wait_for_ready: true
    retry_on_failure: {enabled: false}
    sending_queue: {enabled: false}
{{- end }}

{{- define "otel-bridge.replicaQueue" -}}
tls: {insecure: true}
compression: none
timeout: 30s
{{- if or .Values.secrets.receiverToken .Values.settings.tenants }}
headers:
  {{- if .Values.secrets.receiverToken }}
  authorization: "Bearer ${env:OTEL_BRIDGE_RECEIVER_TOKEN}"
  {{- end }}
  {{- if .Values.settings.tenants }}
  # All tenants share this queue, so a replica does not refuse a request for one tenant's sake.
  otel-bridge-shared: "true"
  {{- end }}
{{- end }}
retry_on_failure: {initial_interval: 250ms, max_interval: 2s, max_elapsed_time: 0s}
sending_queue:
  sizer: bytes
  queue_size: {{ mul .Values.router.queueMiB 1048576 }}
  num_consumers: 4
  {{- if include "otel-bridge.routerHasDisk" . }}
  storage: file_storage
  # Each request is a commit, and dividing among replicas makes them small.
  batch: {sizer: bytes, min_size: 262144, flush_timeout: 200ms}
  {{- else }}
  wait_for_result: true
  {{- end }}
{{- end }}

{{- define "otel-bridge.routerFor.kafka" -}}
{{- $kafka := .Values.kafka -}}
exporters:
  kafka:
    brokers: {{ toJson $kafka.brokers }}
    traces: {topic: {{ quote $kafka.spansTopic }}, encoding: otlp_proto}
    logs: {topic: {{ quote $kafka.logsTopic }}, encoding: otlp_proto}
    {{- if .Values.settings.tenants }}
    topic_from_attribute: otel_bridge.topic
    {{- end }}
    partition_traces_by_id: true
    partition_logs_by_trace_id: true
    record_partitioner:
      sticky_key: {hasher: sarama_compat}
    producer:
      required_acks: -1
      compression: lz4
      max_message_bytes: {{ int $kafka.maxMessageBytes }}
      # A topic made by accident has the broker's default number of partitions.
      allow_auto_topic_creation: false
    # With no queue, a sender gets OK only once Kafka has the request.
    sending_queue: {enabled: false}
    retry_on_failure: {initial_interval: 250ms, max_interval: 2s, max_elapsed_time: 30s}
    {{- if $kafka.tls.enabled }}
    tls:
      insecure: false
      {{- if $kafka.tls.caSecret }}
      ca_file: /etc/kafka-ca/ca.crt
      {{- end }}
    {{- end }}
    {{- if $kafka.sasl.secret }}
    auth:
      sasl:
        mechanism: {{ $kafka.sasl.mechanism }}
        username: ${env:KAFKA_USERNAME}
        password: ${env:KAFKA_PASSWORD}
    {{- end }}
service:
  pipelines:
    traces: {receivers: [otlp], processors: [{{ include "otel-bridge.firstProcessors" . }}], exporters: [kafka]}
    logs: {receivers: [otlp], processors: [{{ include "otel-bridge.firstProcessors" . }}], exporters: [kafka]}
{{- end }}
