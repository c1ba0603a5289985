{{- $socket := "unix:/run/gpumux/pods/gpumux.sock" }}
{{- $listen := list "unix:/run/gpumux/gpumux.sock" $socket }}
{{- $server := dict "metrics" (printf "0.0.0.0:%d" (int .Values.metrics.port)) "drain_timeout" .Values.server.drainSeconds }}
{{- if .Values.network.enabled }}
{{- $listen = append $listen (printf "tcp://0.0.0.0:%d" (int .Values.network.port)) }}
{{- $_ := set $server "key" "/etc/gpumux-key/server.key" }}
{{- end }}
{{- $_ := set $server "listen" $listen }}
{{- $settings := default dict .Values.server.settings }}
{{- range keys $server }}
{{- if hasKey $settings . }}
{{- fail (printf "server.settings.%s: the chart sets this itself; see its values" .) }}
{{- end }}
{{- end }}
{{- $tenants := mergeOverwrite (deepCopy (default dict .Values.tenants)) (dict "pods" (dict "listeners" $socket)) -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name | quote }}
  labels: {{- include "gpumux.labels" (list . "server") | nindent 4 }}
data:
  gpumux.toml: |
    version = 1
    {{- include "gpumux.table" (list "server" (merge $server $settings)) | nindent 4 }}
    {{- range $name, $keys := $tenants }}
    {{- include "gpumux.table" (list (eq $name "default" | ternary $name (print "tenants." $name)) $keys) | nindent 4 }}
    {{- end }}
    {{- range $name, $keys := .Values.pools }}
    {{- include "gpumux.table" (list (print "pools." $name) $keys) | nindent 4 }}
    {{- end }}
