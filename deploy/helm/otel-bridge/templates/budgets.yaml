{{- range list "replica" "router" }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "otel-bridge.name" $ }}-{{ . }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "otel-bridge.labels" (list $ .) | nindent 4 }}
spec:
  maxUnavailable: 1
  # A full backlog makes every replica unready, and must not block the upkeep of nodes.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "otel-bridge.labels" (list $ .) | nindent 6 }}
{{- end }}
