{{- if .Values.dashboard.replicas -}}
{{- /* It shows its visitors' credentials only to the servers that are named here. */ -}}
{{- $args := list -}}
{{- if .Values.config.replicas -}}
  {{- $args = append $args (print "--config-server=" (include "muster.url" (list . "config"))) -}}
{{- end -}}
{{- if .Values.turbine.replicas -}}
  {{- $args = append $args (print "--turbine=" (include "muster.url" (list . "turbine"))) -}}
{{- end -}}
{{ include "muster.server" (dict "root" . "name" "dashboard" "args" $args) }}
{{- end }}
