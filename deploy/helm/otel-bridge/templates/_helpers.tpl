{{/* Short enough for the longest suffix, and for the hashes that controllers add. */}}
{{- define "otel-bridge.name" -}}
{{- $name := ternary .Release.Name (printf "%s-otel-bridge" .Release.Name) (contains "otel-bridge" .Release.Name) -}}
{{- $name | trunc 45 | trimSuffix "-" -}}
{{- end }}

{{- define "otel-bridge.podCount" -}}
{{- add .Values.replicas .Values.retiring -}}
{{- end }}

{{/* Takes (list $ COMPONENT). No version is in it, so a new chart restarts only the pods that changed. */}}
{{- define "otel-bridge.labels" -}}
app.kubernetes.io/name: otel-bridge
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/* Takes (list $ VALUES), where VALUES has the pod's placement. */}}
{{- define "otel-bridge.pod" -}}
{{- $root := first . -}}
automountServiceAccountToken: false
# The variables for a Service named otel-bridge would look like settings.
enableServiceLinks: false
securityContext: {{- toYaml $root.Values.podSecurityContext | nindent 2 }}
imagePullSecrets: {{ toJson $root.Values.imagePullSecrets }}
{{ toYaml (pick (last .) "nodeSelector" "tolerations" "affinity") }}
{{- end }}

{{/* Takes (list $ COMPONENT). */}}
{{- define "otel-bridge.spread" -}}
topologySpreadConstraints:
  - maxSkew: 1
    topologyKey: kubernetes.io/hostname
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels: {{- include "otel-bridge.labels" . | nindent 8 }}
{{- end }}

{{/* Takes (list $ NAME). */}}
{{- define "otel-bridge.claim" -}}
- metadata:
    name: {{ last . }}
  spec:
    accessModes: [ReadWriteOnce]
    {{- with (first .).Values.volume.storageClass }}
    storageClassName: {{ quote . }}
    {{- end }}
    resources:
      requests: {storage: {{ quote (first .).Values.volume.size }}}
{{- end }}

{{- define "otel-bridge.containerSecurity" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* Takes (list VARIABLE SECRET KEY). */}}
{{- define "otel-bridge.secretVariable" -}}
- name: {{ index . 0 }}
  valueFrom:
    secretKeyRef: {name: {{ index . 1 | quote }}, key: {{ index . 2 }}}
{{- end }}

{{/* What routers and replicas both need to reach each other, or Kafka. */}}
{{- define "otel-bridge.linkVariables" -}}
{{- if and (eq .Values.mode "routing") .Values.secrets.receiverToken }}
{{ include "otel-bridge.secretVariable" (list "OTEL_BRIDGE_RECEIVER_TOKEN" .Values.secrets.receiverToken "token") }}
{{- end }}
{{- if and (eq .Values.mode "kafka") .Values.kafka.sasl.secret }}
{{ include "otel-bridge.secretVariable" (list "KAFKA_USERNAME" .Values.kafka.sasl.secret "username") }}
{{ include "otel-bridge.secretVariable" (list "KAFKA_PASSWORD" .Values.kafka.sasl.secret "password") }}
{{- end }}
{{- end }}

{{- define "otel-bridge.kafkaCaSecret" -}}
{{- if and (eq .Values.mode "kafka") .Values.kafka.tls.enabled }}{{ .Values.kafka.tls.caSecret }}{{ end }}
{{- end }}

{{- define "otel-bridge.kafkaCaVolume" -}}
{{- with include "otel-bridge.kafkaCaSecret" . }}
- name: kafka-ca
  secret: {secretName: {{ quote . }}, items: [{key: ca.crt, path: ca.crt}]}
{{- end }}
{{- end }}

{{- define "otel-bridge.kafkaCaMount" -}}
{{- if include "otel-bridge.kafkaCaSecret" . }}
- {name: kafka-ca, mountPath: /etc/kafka-ca, readOnly: true}
{{- end }}
{{- end }}

{{/* The items of a list that may be empty, to go after other items. */}}
{{- define "otel-bridge.items" -}}
{{- with . }}{{ toYaml . }}{{ end }}
{{- end }}
