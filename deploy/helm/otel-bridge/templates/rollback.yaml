{{- /*
A rollback renders nothing: it runs the hooks stored with the old revision, which knew no later volume.
So this job finds the volumes when it runs. `lookup` is empty under `helm template`, which has no rollback.
*/}}
{{- $kind := include "otel-bridge.dataKind" . }}
{{- if lookup "v1" $kind .Release.Namespace "" }}
{{- $name := printf "%s-rollback" (include "otel-bridge.name" .) }}
---
apiVersion: v1
kind: ServiceAccount
{{ include "otel-bridge.rollbackMetadata" (list . 0) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "otel-bridge.rollbackMetadata" (list . 0) }}
rules:
  - {apiGroups: [""], resources: [{{ lower $kind }}s], verbs: [list]}
  - {apiGroups: [batch], resources: [jobs], verbs: [create, get, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
{{ include "otel-bridge.rollbackMetadata" (list . 1) }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: v1
kind: ConfigMap
{{ include "otel-bridge.rollbackMetadata" (list . 0) }}
data:
  drain_removed.py: {{ .Files.Get "files/drain_removed.py" | toJson }}
  job.json: {{ include "otel-bridge.drainJob" (list . "@ORDINAL@") | fromYaml | toJson | toJson }}
---
apiVersion: batch/v1
kind: Job
{{ include "otel-bridge.rollbackMetadata" (list . 2) }}
spec:
  # The drain jobs retry by themselves.
  backoffLimit: 0
  template:
    metadata:
      labels: {{- include "otel-bridge.labels" (list . "rollback") | nindent 8 }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      {{- include "otel-bridge.pod" (list . .Values) | nindent 6 }}
      serviceAccountName: {{ $name }}
      restartPolicy: Never
      containers:
        - name: rollback
          {{- include "otel-bridge.image" . | nindent 10 }}
          resources: {{- toYaml .Values.resources | nindent 12 }}
          command: [python, /etc/rollback/drain_removed.py]
          args: [{{ lower $kind }}s, data-{{ include "otel-bridge.name" . }}-, {{ include "otel-bridge.podCount" . | quote }}]
          volumeMounts:
            - {name: rollback, mountPath: /etc/rollback, readOnly: true}
      volumes:
        - name: rollback
          projected:
            sources:
              - configMap: {name: {{ $name }}}
              - configMap: {name: kube-root-ca.crt}
              - serviceAccountToken: {path: token}
{{- end }}
