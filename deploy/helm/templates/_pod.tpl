{{/* A server's pod. It takes the map of `muster.server`, with the server's `values` and its `port`. */}}
{{- define "muster.pod" -}}
{{- $chart := .root.Values -}}
{{- $server := list .root .name -}}
{{- $scheme := include "muster.scheme" $server | upper -}}
{{- $prefix := required "image.prefix: no image is published, so push your own and say where, such as images.example.com" $chart.image.prefix -}}
{{- /* Services go on sending new connections for a moment after a pod is told to stop. */ -}}
{{- $pause := .pause | default 5 -}}
{{- $readAtStart := omit .values.settings "users" "oidc" -}}
{{- $_ := set $readAtStart "oidc" (omit (.values.settings.oidc | default dict) "groups") -}}
{{- $checksum := dict "checksum/settings" (toJson $readAtStart | sha256sum) -}}
metadata:
  labels:
    {{- merge (dict "app" .name) .values.podLabels | toYaml | nindent 4 }}
  annotations:
    {{- merge $checksum .values.podAnnotations | toYaml | nindent 4 }}
spec:
  automountServiceAccountToken: {{ not (empty .values.serviceAccount) }}
  {{- with .values.serviceAccount }}
  serviceAccountName: {{ quote . }}
  {{- end }}
  {{- with $chart.image.pullSecrets }}
  imagePullSecrets:
    {{- range . }}
    - name: {{ quote . }}
    {{- end }}
  {{- end }}
  {{- range $key, $value := pick .values "nodeSelector" "tolerations" }}
  {{- if $value }}
  {{ $key }}: {{ toJson $value }}
  {{- end }}
  {{- end }}
  enableServiceLinks: false
  # The pause, 10 s for requests under way, and a margin.
  terminationGracePeriodSeconds: {{ add $pause 25 }}
  securityContext:
    runAsNonRoot: true
    fsGroup: 10001
    seccompProfile: { type: RuntimeDefault }
  topologySpreadConstraints:
    - maxSkew: 1
      topologyKey: kubernetes.io/hostname
      whenUnsatisfiable: ScheduleAnyway
      labelSelector:
        matchLabels: { app: {{ .name }} }
  containers:
    - name: server
      image: {{ printf "%s/muster-%s:%s" $prefix .name ($chart.image.tag | default .root.Chart.AppVersion) | quote }}
      args:
        - "--listen={{ $chart.listen }}:{{ .port }}"
        - --settings=/run/muster/settings/settings.yml
        {{- if ne .name "registry" }}
        - --registry={{ include "muster.url" (list .root "registry") }}
        {{- end }}
        {{- range .args }}
        - {{ quote . }}
        {{- end }}
      env:
        - name: POD
          valueFrom: { fieldRef: { fieldPath: metadata.name } }
        {{- range $name, $value := .values.env }}
        - { name: {{ quote $name }}, value: {{ quote $value }} }
        {{- end }}
      envFrom:
        - secretRef: { name: {{ quote $chart.adminSecret }} }
        {{- with .optionalSecret }}
        - secretRef: { name: {{ . }}, optional: true }
        {{- end }}
        {{- with .values.secret }}
        - secretRef: { name: {{ quote . }} }
        {{- end }}
      ports: {{ .ports | default (list (dict "name" "muster" "containerPort" .port)) | toJson }}
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: { drop: [ALL] }
      resources: {{ toJson .values.resources }}
      readinessProbe:
        httpGet: { path: /actuator/health/readiness, port: muster, scheme: {{ $scheme }} }
        periodSeconds: 2
      livenessProbe:
        httpGet: { path: /actuator/health/liveness, port: muster, scheme: {{ $scheme }} }
        timeoutSeconds: 5
      lifecycle:
        preStop:
          exec: { command: [sleep, "{{ $pause }}"] }
      volumeMounts:
        - { name: settings, mountPath: /run/muster/settings, readOnly: true }
        {{- if .values.files }}
        - { name: files, mountPath: /run/muster/files, readOnly: true }
        {{- end }}
        {{- if .values.routes }}
        - { name: routes, mountPath: /etc/muster, readOnly: true }
        {{- end }}
        {{- if .values.storage }}
        - { name: data, mountPath: /var/lib/muster }
        {{- end }}
  volumes:
    - { name: settings, secret: { secretName: {{ .name }}-settings } }
    {{- with .values.files }}
    - { name: files, secret: { secretName: {{ quote . }} } }
    {{- end }}
    {{- if .values.routes }}
    - { name: routes, configMap: { name: routes } }
    {{- end }}
{{- end -}}
