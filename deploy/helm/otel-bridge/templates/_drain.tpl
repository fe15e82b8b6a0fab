{{/* Takes (list $ ORDINAL). */}}
{{- define "otel-bridge.drainJob" -}}
{{- $root := first . }}
{{- $ordinal := last . }}
{{- $name := include "otel-bridge.name" $root -}}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}-drain-{{ $ordinal }}
  namespace: {{ $root.Release.Namespace | quote }}
  labels: {{- include "otel-bridge.labels" (list $root "drain") | nindent 4 }}
  annotations:
    helm.sh/hook: post-install,post-upgrade
    helm.sh/hook-delete-policy: before-hook-creation
spec:
  # The first try may find the replica still stopping.
  backoffLimit: {{ int $root.Values.drain.retries }}
  template:
    metadata:
      labels: {{- include "otel-bridge.labels" (list $root "drain") | nindent 8 }}
      annotations: {{ toJson $root.Values.podAnnotations }}
    spec:
      {{- include "otel-bridge.pod" (list $root $root.Values) | nindent 6 }}
      restartPolicy: Never
      containers:
        - name: drain
          {{- include "otel-bridge.container" $root | nindent 10 }}
          args: [drain, --config=/etc/otel-bridge/settings.toml]
          env:
            {{- if eq $root.Values.mode "kafka" }}
            - {name: OTEL_BRIDGE_KAFKA_INSTANCE, value: {{ printf "%s-%v" $name $ordinal | quote }}}
            {{- end }}
            {{- include "otel-bridge.variables" $root | nindent 12 }}
      volumes:
        {{- if not $root.Values.volume.ephemeral }}
        - name: data
          persistentVolumeClaim: {claimName: data-{{ $name }}-{{ $ordinal }}}
        {{- end }}
        {{- include "otel-bridge.volumes" $root | nindent 8 }}
{{- end }}

{{/* The kind of object, named data-NAME-ORDINAL, that outlasts a replica and shows that it needs a drain. */}}
{{- define "otel-bridge.dataKind" -}}
{{- if .Values.volume.ephemeral }}ConfigMap{{ else }}PersistentVolumeClaim{{ end }}
{{- end }}

{{/* Takes (list $ WEIGHT). */}}
{{- define "otel-bridge.rollbackMetadata" -}}
metadata:
  name: {{ include "otel-bridge.name" (first .) }}-rollback
  namespace: {{ (first .).Release.Namespace | quote }}
  labels: {{- include "otel-bridge.labels" (list (first .) "rollback") | nindent 4 }}
  annotations:
    helm.sh/hook: post-rollback
    helm.sh/hook-weight: {{ last . | quote }}
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}
