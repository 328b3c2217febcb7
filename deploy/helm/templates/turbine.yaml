{{- if .Values.turbine.replicas -}}
{{- $server := list . "turbine" -}}
{{- $args := list -}}
{{- if eq (include "muster.scheme" $server) "https" -}}
  {{- /* Applications find it through the registry, and no certificate holds a pod's address. */ -}}
  {{- if gt (int .Values.turbine.replicas) 1 -}}
    {{- fail "turbine.replicas: with TLS an aggregator is known by its Service's name, so there can be only one" -}}
  {{- end -}}
  {{- $args = list (print "--advertise=" (include "muster.url" $server)) -}}
{{- end -}}
{{ include "muster.server" (dict "root" . "name" "turbine" "args" $args) }}
{{- end }}
