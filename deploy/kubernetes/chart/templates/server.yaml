{{- $labels := include "gpumux.labels" (list . "server") -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ .Release.Name }}-server
  labels: {{- $labels | nindent 4 }}
spec:
  # A restart ends the GPU work of every pod on the node, so the operator chooses its time.
  updateStrategy:
    type: OnDelete
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: {{ .Values.metrics.port | quote }}
    spec:
      {{- include "gpumux.placement" . | nindent 6 }}
      {{- with .Values.server.runtimeClassName }}
      runtimeClassName: {{ quote . }}
      {{- end }}
      hostPID: {{ .Values.server.hostPID }}
      terminationGracePeriodSeconds: {{ add .Values.server.drainSeconds 15 }}
      containers:
        - name: server
          image: {{ .Values.server.image | quote }}
          command: [gpumux, serve, --config=/etc/gpumux/gpumux.toml]
          env:
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: "compute,utility"}
            {{- if not (dig "limits" "nvidia.com/gpu" 0 (default dict .Values.server.resources)) }}
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            {{- end }}
          ports:
            - {name: metrics, containerPort: {{ .Values.metrics.port }}}
            {{- if .Values.network.enabled }}
            - {name: gpumux, containerPort: {{ .Values.network.port }}}
            {{- end }}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 5
          resources: {{- toYaml (default dict .Values.server.resources) | nindent 12 }}
          volumeMounts:
            - {name: sockets, mountPath: /run/gpumux}
            - {name: cache, mountPath: /var/cache/gpumux}
            - {name: config, mountPath: /etc/gpumux, readOnly: true}
            {{- if .Values.network.enabled }}
            - {name: key, mountPath: /etc/gpumux-key, readOnly: true}
            {{- end }}
      volumes:
        - name: sockets
          hostPath: {path: /run/gpumux, type: DirectoryOrCreate}
        - name: cache
          emptyDir: {}
        - name: config
          configMap:
            name: {{ .Release.Name | quote }}
        {{- if .Values.network.enabled }}
        - name: key
          secret:
            secretName: {{ required "network.keySecret must name the Secret with the server's key" .Values.network.keySecret | quote }}
            defaultMode: 256 # 0400: gpumux refuses a key that everyone can read.
        {{- end }}
