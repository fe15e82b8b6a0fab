{{/* The replicas' settings for tenants, as JSON. volume.maxDisk is for all: those with no max_disk share the rest. */}}
{{- define "otel-bridge.tenantSettings" -}}
{{- $tenants := deepCopy .Values.settings.tenants }}
{{- $left := include "otel-bridge.bytes" .Values.volume.maxDisk | int64 }}
{{- $sharers := 1 }}
{{- range $name, $own := $tenants }}
{{- if or $own.receiver_token $own.receiver_token_file }}
{{- fail (printf "the routers check tokens: give that of %s in secrets.tenants" $name) }}
{{- end }}
{{- if dig $name "apiKey" "" $.Values.secrets.tenants }}
{{- $_ := set $own "api_key_file" (printf "/etc/tenant-keys/%s/api-key" $name) }}
{{- end }}
{{- if $own.max_disk }}
{{- $_ := set $own "max_disk" (include "otel-bridge.bytes" $own.max_disk) }}
{{- $left = sub $left $own.max_disk }}
{{- else }}
{{- $sharers = add1 $sharers }}
{{- end }}
{{- end }}
{{- if lt (div $left $sharers) 1048576 }}
{{- fail "the tenants' max_disk shares leave nothing of volume.maxDisk for the top level" }}
{{- end }}
{{- dict "tenants" $tenants "tenant_attribute" "otel_bridge.tenant" "max_disk" (div $left $sharers | toString) | toJson }}
{{- end }}

{{- define "otel-bridge.bytes" -}}
{{- $size := toJson . | trimAll "\"" | lower | nospace }}
{{- $number := regexFind "^[0-9.]+" $size }}
{{- $unit := trimPrefix $number $size }}
{{- $bytes := float64 $number }}
{{- range until (get (dict "k" 1 "m" 2 "g" 3 "t" 4) (trunc 1 $unit) | default 0) }}
{{- $bytes = mulf $bytes (ternary 1000 1024 (regexMatch "^.b$" $unit)) }}
{{- end }}
{{- int64 $bytes }}
{{- end }}

{{/* A tenant's name need not be a valid name for a volume or a variable. */}}
{{- define "otel-bridge.tenantId" }}{{ sha256sum . | trunc 8 }}{{ end }}

{{/*
The routers name each resource's tenant in otel_bridge.tenant, since they merge requests, and with them tokens.
Tokens are compared as attributes, because a statement that fails is logged.
*/}}
{{- define "otel-bridge.routerTenants" -}}
{{- $tokens := dict }}
{{- $owners := dict }}
{{- range $name, $own := .Values.secrets.tenants }}
{{- with $own.receiverToken }}
{{- if hasKey $owners . }}{{ fail (printf "%s and %s have the same receiverToken" (get $owners .) $name) }}{{ end }}
{{- $_ := set $owners . $name }}
{{- $_ = set $tokens $name (include "otel-bridge.tenantId" $name) }}
{{- end }}
{{- end }}
{{- $tenant := `resource.attributes["otel_bridge.tenant"]` }}
{{- $shown := `resource.attributes["otel_bridge.token"]` }}
{{- $statements := list `delete_matching_keys(resource.attributes, "^otel_bridge[.](tenant|topic)$")` }}
{{- range $name, $id := $tokens }}
{{- $isOwn := printf `%s == Trim(resource.attributes["otel_bridge.token.%s"], "\r\n ")` $shown $id }}
{{- $statements = append $statements (printf `set(%s, ParseJSON(resource.cache["two tenants have this token"])) where %s != nil and %s` $tenant $tenant $isOwn) }}
{{- $statements = append $statements (printf `set(%s, %q) where %s` $tenant $name $isOwn) }}
{{- end }}
{{- if $tokens }}
{{- /* Like the first, this fails the request: a mistyped token must not lead to another's backend. */}}
{{- $statements = append $statements (printf `set(%s, ParseJSON(resource.cache["the token is no tenant's"])) where %s != nil and %s == nil` $tenant $shown $tenant) }}
{{- end }}
{{- range $name := keys .Values.settings.tenants | sortAlpha }}
{{- with $.Values.settings.tenant_attribute }}
{{- $statements = append $statements (printf `set(%s, %q) where %s == nil and resource.attributes[%q] == %q` $tenant $name $tenant . $name) }}
{{- end }}
{{- end }}
{{- $statements = append $statements `delete_matching_keys(resource.attributes, "^otel_bridge[.]token")` -}}
receivers:
  otlp:
    protocols: {grpc: {include_metadata: true}, http: {include_metadata: true}}
processors:
  resource/tokens:
    attributes:
      - {key: otel_bridge.token, action: upsert, from_context: metadata.authorization}
      {{- range $tokens }}
      - {key: otel_bridge.token.{{ . }}, action: upsert, value: "Bearer ${env:TENANT_TOKEN_{{ . }}}"}
      {{- end }}
  transform/tenant:
    error_mode: propagate
    {{- range $signal, $topic := dict "trace" "spans" "log" "logs" }}
    {{ $signal }}_statements:
      {{- toYaml $statements | nindent 6 }}
      {{- if eq $.Values.mode "kafka" }}
      {{- range $name, $own := $.Values.settings.tenants }}
      {{- $default := printf "%s.%s" (get $.Values.kafka (print $topic "Topic")) $name }}
      - {{ printf `set(resource.attributes["otel_bridge.topic"], %q) where %s == %q` (get $own (printf "kafka_%s_topic" $topic) | default $default) $tenant $name | quote }}
      {{- end }}
      {{- end }}
    {{- end }}
{{- end }}

{{- define "otel-bridge.firstProcessors" -}}
memory_limiter{{ if .Values.settings.tenants }}, resource/tokens, transform/tenant{{ end }}
{{- end }}
