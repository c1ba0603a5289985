{{- if .Values.plugin.enabled }}
{{- $labels := include "gpumux.labels" (list . "device-plugin") }}
{{- $folders := dict "sockets" "/run/gpumux" "client" "/var/lib/gpumux/client" "kubelet" .Values.plugin.kubeletDir "cdi" .Values.plugin.cdiDir -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ .Release.Name }}-device-plugin
  labels: {{- $labels | nindent 4 }}
spec:
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
    spec:
      {{- include "gpumux.placement" . | nindent 6 }}
      containers:
        - name: plugin
          image: {{ .Values.plugin.image | quote }}
          command: [python3, -m, gpumux_device_plugin]
          args:
            - --unit-mib={{ int .Values.plugin.unitMiB }}
            - --containers={{ int .Values.plugin.containersPerGpu }}
            - {{ print "--wait=" .Values.plugin.wait | quote }}
            - {{ print "--kubelet-dir=" .Values.plugin.kubeletDir | quote }}
            - {{ print "--cdi-dir=" .Values.plugin.cdiDir | quote }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          resources: {{- toYaml (default dict .Values.plugin.resources) | nindent 12 }}
          # Each has the node's own path, since the CDI device names them to the node's container runtime.
          volumeMounts:
            {{- range $name, $path := $folders }}
            - {name: {{ $name }}, mountPath: {{ quote $path }}}
            {{- end }}
      volumes:
        {{- range $name, $path := $folders }}
        - name: {{ $name }}
          hostPath: {path: {{ quote $path }}, type: DirectoryOrCreate}
        {{- end }}
{{- end }}
