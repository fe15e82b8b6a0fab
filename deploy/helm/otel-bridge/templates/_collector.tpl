{{/* The settings file. A drain reads it too, so that it redacts and filters as the replica did. */}}
{{- define "otel-bridge.settings" -}}
{{- if .Values.settings.drain_on_exit }}
{{- fail "settings.drain_on_exit would split traces at every restart; the chart drains removed replicas by itself" }}
{{- end }}
{{- if and .Values.volume.ephemeral (ne .Values.mode "kafka") }}
{{- fail "volume.ephemeral needs mode=kafka: in routing mode a replica's disk has the only copy" }}
{{- end }}
{{- $own := dict "endpoint" (required "set endpoint to the backend's base URL" .Values.endpoint) }}
{{- /* The volume's root belongs to root, so only a directory inside it can be made private. */}}
{{- $_ := set $own "data_dir" "/var/lib/otel-bridge/data" }}
{{- $_ = set $own "max_disk" .Values.volume.maxDisk }}
{{- if .Values.secrets.apiKey }}
{{- $_ = set $own "api_key_file" "/etc/api-key/api-key" }}
{{- end }}
{{- if eq .Values.mode "kafka" }}
{{- $_ = set $own "kafka" (join "," .Values.kafka.brokers | required "set kafka.brokers") }}
{{- $_ = set $own "kafka_group" .Values.kafka.group }}
{{- $_ = set $own "kafka_spans_topic" .Values.kafka.spansTopic }}
{{- $_ = set $own "kafka_logs_topic" .Values.kafka.logsTopic }}
{{- end }}
{{- range $key, $value := .Values.settings }}
{{- if or (hasKey $own $key) (has $key (list "grpc" "http" "admin" "kafka_instance" "kafka_options")) }}
{{- fail (printf "the chart sets %s: take it out of settings" $key) }}
{{- end }}
{{- end }}
{{- range $name := keys .Values.secrets.tenants }}
{{- if not (hasKey (default dict $.Values.settings.tenants) $name) }}
{{- fail (printf "secrets.tenants has %s, and settings.tenants does not" $name) }}
{{- end }}
{{- end }}
{{- if .Values.settings.tenants }}
{{- $own = mergeOverwrite $own (include "otel-bridge.tenantSettings" . | fromJson) }}
{{- end }}
{{- $defaults := dict "log_format" "json" }}
{{- /* A container sees all of its node's cores, whatever its share of them. */}}
{{- $resources := default dict .Values.resources }}
{{- with (default dict $resources.limits).cpu | default (default dict $resources.requests).cpu | default "" | toString }}
{{- $cores := divf (trimSuffix "m" .) (ternary 1000 1 (hasSuffix "m" .)) }}
{{- $_ = set $defaults "workers" (ceil $cores | int | max 1 | min 4) }}
{{- end }}
{{- range $key, $value := mergeOverwrite $defaults (deepCopy .Values.settings) $own }}
{{- if not (kindIs "invalid" $value) }}
{{ $key }} = {{ include "otel-bridge.toml" $value }}
{{- end }}
{{- end }}
{{- end }}

{{/* A value as TOML, on one line. It differs from JSON in its tables, and in having no null. */}}
{{- define "otel-bridge.toml" -}}
{{- $parts := list }}
{{- if kindIs "map" . }}
{{- range $key, $value := . }}
{{- if not (kindIs "invalid" $value) }}
{{- $parts = append $parts (printf "%s = %s" (toJson $key) (include "otel-bridge.toml" $value)) }}
{{- end }}
{{- end }}
{{- printf "{%s}" (join ", " $parts) }}
{{- else if kindIs "slice" . }}
{{- range . }}
{{- if kindIs "invalid" . }}{{ fail "a list in settings has an empty item" }}{{ end }}
{{- $parts = append $parts (include "otel-bridge.toml" .) }}
{{- end }}
{{- printf "[%s]" (join "," $parts) }}
{{- else }}
{{- toJson . }}
{{- end }}
{{- end }}

{{/* A TOML array. Kubernetes fills in $(NAME), and literal strings leave a password's characters alone. */}}
{{- define "otel-bridge.kafkaOptions" -}}
{{- $kafka := .Values.kafka }}
{{- $options := list }}
{{- if $kafka.sasl.secret }}
{{- $options = list
  (printf "security.protocol=%s" (ternary "SASL_SSL" "SASL_PLAINTEXT" $kafka.tls.enabled))
  (printf "sasl.mechanism=%s" $kafka.sasl.mechanism)
  "sasl.username=$(KAFKA_USERNAME)"
  "sasl.password=$(KAFKA_PASSWORD)" }}
{{- else if $kafka.tls.enabled }}
{{- $options = list "security.protocol=SSL" }}
{{- end }}
{{- if include "otel-bridge.kafkaCaSecret" . }}
{{- $options = append $options "ssl.ca.location=/etc/kafka-ca/ca.crt" }}
{{- end }}
{{- range $key, $value := $kafka.options }}
{{- $options = append $options (printf "%s=%s" $key (ternary $value (toJson $value) (kindIs "string" $value))) }}
{{- end }}
{{- if $options }}['''{{ join "''', '''" $options }}''']{{ end }}
{{- end }}

{{/* A drain job needs Kafka too, for the replica's last commit and its marks. */}}
{{- define "otel-bridge.variables" -}}
{{- include "otel-bridge.linkVariables" . }}
{{- if eq .Values.mode "kafka" }}
{{- with include "otel-bridge.kafkaOptions" . }}
- name: OTEL_BRIDGE_KAFKA_OPTIONS
  value: {{ quote . }}
{{- end }}
{{- end }}
{{ include "otel-bridge.items" .Values.extraEnv }}
{{- end }}

{{- define "otel-bridge.image" -}}
image: {{ printf "%s:%s" .Values.image.repository (default .Chart.AppVersion .Values.image.tag) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
{{ include "otel-bridge.containerSecurity" . }}
{{- end }}

{{/* What the containers of a replica and of a drain job have in common. */}}
{{- define "otel-bridge.container" -}}
{{ include "otel-bridge.image" . }}
{{- $resources := deepCopy (default dict .Values.resources) }}
{{- if .Values.volume.ephemeral }}
{{- $resources = merge $resources (dict "requests" (dict "ephemeral-storage" .Values.volume.size)) }}
{{- end }}
resources: {{- toYaml $resources | nindent 2 }}
volumeMounts:
  - {name: data, mountPath: /var/lib/otel-bridge}
  - {name: settings, mountPath: /etc/otel-bridge, readOnly: true}
  {{- if .Values.secrets.apiKey }}
  - {name: api-key, mountPath: /etc/api-key, readOnly: true}
  {{- end }}
  {{- range $name, $own := .Values.secrets.tenants }}
  {{- if $own.apiKey }}
  - {name: key-{{ include "otel-bridge.tenantId" $name }}, mountPath: {{ print "/etc/tenant-keys/" $name | quote }}, readOnly: true}
  {{- end }}
  {{- end }}
  {{- include "otel-bridge.kafkaCaMount" . | nindent 2 }}
  {{- include "otel-bridge.items" .Values.extraVolumeMounts | nindent 2 }}
{{- end }}

{{- define "otel-bridge.volumes" -}}
{{- if .Values.volume.ephemeral -}}
- name: data
  emptyDir: {sizeLimit: {{ quote .Values.volume.size }}}
{{ end -}}
- name: settings
  configMap: {name: {{ include "otel-bridge.name" . }}}
{{- with .Values.secrets.apiKey }}
- name: api-key
  secret: {secretName: {{ quote . }}, items: [{key: api-key, path: api-key}], defaultMode: 0440}
{{- end }}
{{- range $name, $own := .Values.secrets.tenants }}
{{- with $own.apiKey }}
- name: key-{{ include "otel-bridge.tenantId" $name }}
  secret: {secretName: {{ quote . }}, items: [{key: api-key, path: api-key}], defaultMode: 0440}
{{- end }}
{{- end }}
{{ include "otel-bridge.kafkaCaVolume" . }}
{{ include "otel-bridge.items" .Values.extraVolumes }}
{{- end }}
