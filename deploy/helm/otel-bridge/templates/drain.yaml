{{- /* A pod cannot tell a restart from a removal, so none drains itself: a job drains the volume after it. */}}
{{- $name := include "otel-bridge.name" . }}
{{- $pods := include "otel-bridge.podCount" . | int }}

{{- with lookup "apps/v1" "StatefulSet" .Release.Namespace $name }}
{{- $ring := dig "metadata" "annotations" "otel-bridge/ring-size" "0" . | int }}
{{- if lt $pods $ring }}
{{- fail (printf "the routers still send to %d replicas, and would lose what they hold for one that is gone: first upgrade with retiring=%d, then with retiring=0" $ring (sub $ring $.Values.replicas)) }}
{{- end }}
{{- end }}

{{- $ordinals := list }}
{{- range .Values.drain.ordinals }}
{{- if lt (int .) $pods }}
{{- fail (printf "drain.ordinals has %d, whose replica still runs" (int .)) }}
{{- end }}
{{- $ordinals = append $ordinals (int .) }}
{{- end }}
{{- $prefix := printf "data-%s-" $name }}
{{- range (lookup "v1" "PersistentVolumeClaim" .Release.Namespace "").items }}
{{- $suffix := trimPrefix $prefix .metadata.name }}
{{- $isOurs := and (hasPrefix $prefix .metadata.name) (regexMatch "^[0-9]+$" $suffix) }}
{{- if and $isOurs (ge (atoi $suffix) $pods) (not .metadata.deletionTimestamp) }}
{{- $ordinals = append $ordinals (atoi $suffix) }}
{{- end }}
{{- end }}

{{- range uniq $ordinals }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}-drain-{{ . }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "otel-bridge.labels" (list $ "drain") | nindent 4 }}
  annotations:
    helm.sh/hook: post-install,post-upgrade
    helm.sh/hook-delete-policy: before-hook-creation
spec:
  # The first try may find the replica still stopping.
  backoffLimit: {{ int $.Values.drain.retries }}
  template:
    metadata:
      labels: {{- include "otel-bridge.labels" (list $ "drain") | nindent 8 }}
      annotations: {{ toJson $.Values.podAnnotations }}
    spec:
      {{- include "otel-bridge.pod" (list $ $.Values) | nindent 6 }}
      restartPolicy: Never
      containers:
        - name: drain
          {{- include "otel-bridge.container" $ | nindent 10 }}
          args: [drain, --config=/etc/otel-bridge/settings.toml]
          env:
            {{- include "otel-bridge.variables" $ | nindent 12 }}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: {{ $prefix }}{{ . }}}
        {{- include "otel-bridge.volumes" $ | nindent 8 }}
{{- end }}
