{{- $name := include "otel-bridge.name" . }}
{{- $labels := include "otel-bridge.labels" (list . "router") }}
{{- $config := include "otel-bridge.routerConfig" . }}
{{- $router := .Values.router }}
{{- $hasDisk := include "otel-bridge.routerHasDisk" . }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-router
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- $labels | nindent 4 }}
data:
  config.yaml: | {{- $config | nindent 4 }}
---
apiVersion: apps/v1
kind: {{ if $hasDisk }}StatefulSet{{ else }}Deployment{{ end }}
metadata:
  name: {{ $name }}-router
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- $labels | nindent 4 }}
spec:
  replicas: {{ int $router.replicas }}
  {{- if $hasDisk }}
  serviceName: {{ $name }}
  podManagementPolicy: Parallel
  volumeClaimTemplates: {{- include "otel-bridge.claim" (list . "queues") | nindent 4 }}
  {{- else }}
  # All at once, since traces split for as long as two rings are in use.
  strategy:
    rollingUpdate: {maxSurge: 100%, maxUnavailable: 0}
  {{- end }}
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
      annotations: {{- merge (dict "checksum/config" (sha256sum $config)) $router.podAnnotations | toYaml | nindent 8 }}
    spec:
      {{- include "otel-bridge.pod" (list . $router) | nindent 6 }}
      {{- include "otel-bridge.spread" (list . "router") | nindent 6 }}
      terminationGracePeriodSeconds: 90
      containers:
        - name: router
          image: {{ printf "%s:%s" $router.image.repository $router.image.tag | quote }}
          imagePullPolicy: {{ $router.image.pullPolicy }}
          args: [--config=/etc/router/config.yaml]
          env:
            - {name: GOMEMLIMIT, value: {{ div (mul $router.memoryMiB 4) 5 }}MiB}
            {{- include "otel-bridge.linkVariables" . | nindent 12 }}
            {{- range $name, $own := .Values.secrets.tenants }}
            {{- with $own.receiverToken }}
            {{- $variable := print "TENANT_TOKEN_" (include "otel-bridge.tenantId" $name) }}
            {{- include "otel-bridge.secretVariable" (list $variable . "token") | nindent 12 }}
            {{- end }}
            {{- end }}
            {{- include "otel-bridge.items" $router.extraEnv | nindent 12 }}
          ports:
            - {name: otlp-grpc, containerPort: 4317}
            - {name: otlp-http, containerPort: 4318}
            - {name: health, containerPort: 13133}
            - {name: metrics, containerPort: 8888}
          livenessProbe:
            httpGet: {path: /, port: health}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /, port: health}
            periodSeconds: 2
            timeoutSeconds: 2
          # Time for the Service to stop sending new connections here, and for the queues to empty.
          lifecycle:
            preStop: {sleep: {seconds: 10}}
          resources: {{- toYaml $router.resources | nindent 12 }}
          {{- include "otel-bridge.containerSecurity" . | nindent 10 }}
          volumeMounts:
            - {name: config, mountPath: /etc/router, readOnly: true}
            {{- if $hasDisk }}
            - {name: queues, mountPath: /var/lib/router}
            {{- end }}
            {{- include "otel-bridge.kafkaCaMount" . | nindent 12 }}
            {{- include "otel-bridge.items" $router.extraVolumeMounts | nindent 12 }}
      volumes:
        - name: config
          configMap: {name: {{ $name }}-router}
        {{- include "otel-bridge.kafkaCaVolume" . | nindent 8 }}
        {{- include "otel-bridge.items" $router.extraVolumes | nindent 8 }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- $labels | nindent 4 }}
  annotations: {{ toJson $router.service.annotations }}
spec:
  type: {{ $router.service.type }}
  selector: {{- $labels | nindent 4 }}
  ports:
    - {name: otlp-grpc, port: 4317, targetPort: otlp-grpc, appProtocol: grpc}
    - {name: otlp-http, port: 4318, targetPort: otlp-http}
