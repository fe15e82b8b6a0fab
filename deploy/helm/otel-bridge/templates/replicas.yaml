{{- $name := include "otel-bridge.name" . }}
{{- $labels := include "otel-bridge.labels" (list . "replica") }}
{{- $settings := include "otel-bridge.settings" . }}
{{- $isRouting := eq .Values.mode "routing" }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- $labels | nindent 4 }}
data:
  settings.toml: | {{- trim $settings | nindent 4 }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- $labels | nindent 4 }}
  annotations:
    otel-bridge/ring-size: {{ ternary (int .Values.replicas) 0 $isRouting | quote }}
spec:
  replicas: {{ include "otel-bridge.podCount" . }}
  serviceName: {{ $name }}-replicas
  podManagementPolicy: Parallel
  persistentVolumeClaimRetentionPolicy: {whenScaled: Retain, whenDeleted: Retain}
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
      annotations: {{- merge (dict "checksum/settings" (sha256sum $settings)) .Values.podAnnotations | toYaml | nindent 8 }}
    spec:
      {{- include "otel-bridge.pod" (list . .Values) | nindent 6 }}
      {{- include "otel-bridge.spread" (list . "replica") | nindent 6 }}
      containers:
        - name: collector
          {{- include "otel-bridge.container" . | nindent 10 }}
          args:
            - collect
            - --config=/etc/otel-bridge/settings.toml
            # Both take IPv4 and IPv6, whichever the pod has.
            - --grpc={{ ternary "0.0.0.0:4317" "off" $isRouting }}
            - --http=off
            - --admin=[::]:9464
          env:
            {{- if not $isRouting }}
            - name: OTEL_BRIDGE_KAFKA_INSTANCE
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            {{- end }}
            {{- include "otel-bridge.variables" . | nindent 12 }}
          ports:
            - {name: admin, containerPort: 9464}
            {{- if $isRouting }}
            - {name: otlp-grpc, containerPort: 4317}
            {{- end }}
          startupProbe:
            httpGet: {path: /healthz, port: admin}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            # Lets a restarted replica catch up before the next one stops; its Service does not wait for this.
            # Kubernetes has ignored minReadySeconds under the Parallel policy.
            initialDelaySeconds: 30
            periodSeconds: 5
            timeoutSeconds: 5
      volumes: {{- include "otel-bridge.volumes" . | nindent 8 }}
  {{- if not .Values.volume.ephemeral }}
  volumeClaimTemplates: {{- include "otel-bridge.claim" (list . "data") | nindent 4 }}
  {{- end }}
{{- if .Values.volume.ephemeral }}
{{- range until (include "otel-bridge.podCount" . | int) }}
---
# It stays when its replica is removed, as a claim would, so that the drain finds that replica.
apiVersion: v1
kind: ConfigMap
metadata:
  name: data-{{ $name }}-{{ . }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- $labels | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
{{- end }}
{{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-replicas
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- $labels | nindent 4 }}
spec:
  clusterIP: None
  # A replica that refuses requests is the one whose metrics matter.
  publishNotReadyAddresses: true
  selector: {{- $labels | nindent 4 }}
  ports:
    - {name: admin, port: 9464, targetPort: admin}
{{- if $isRouting }}
{{- range until (include "otel-bridge.podCount" . | int) }}
---
# An address that outlives the pod, so that no router waits for DNS after a restart.
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-{{ . }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- $labels | nindent 4 }}
spec:
  publishNotReadyAddresses: true
  selector:
    statefulset.kubernetes.io/pod-name: {{ $name }}-{{ . }}
  ports:
    - {name: otlp-grpc, port: 4317, targetPort: otlp-grpc}
{{- end }}
{{- end }}
