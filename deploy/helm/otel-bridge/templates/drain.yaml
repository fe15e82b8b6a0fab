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
{{- range (lookup "v1" (include "otel-bridge.dataKind" .) .Release.Namespace "").items }}
{{- $suffix := trimPrefix $prefix .metadata.name }}
{{- $isOurs := and (hasPrefix $prefix .metadata.name) (regexMatch "^[0-9]+$" $suffix) }}
{{- if and $isOurs (ge (atoi $suffix) $pods) (not .metadata.deletionTimestamp) }}
{{- $ordinals = append $ordinals (atoi $suffix) }}
{{- end }}
{{- end }}

{{- range uniq $ordinals }}
---
{{ include "otel-bridge.drainJob" (list $ .) }}
{{- end }}
