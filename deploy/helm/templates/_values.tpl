{{/* Each template here takes a list of the chart's root and a server's name. */}}

{{/* The server's values on top of `common`, as YAML. */}}
{{- define "muster.values" -}}
{{- $root := first . -}}
{{- mergeOverwrite (deepCopy $root.Values.common) (deepCopy (get $root.Values (last .))) | toYaml -}}
{{- end -}}

{{/* The port of the server's Service. */}}
{{- define "muster.port" -}}
{{- get (dict "registry" 8761 "config" 8888 "turbine" 8989 "dashboard" 7979 "gateway" 8080) (last .) -}}
{{- end -}}

{{- define "muster.scheme" -}}
{{- if include "muster.values" . | fromYaml | dig "settings" "tls" "cert" "" }}https{{ else }}http{{ end -}}
{{- end -}}

{{/* The URL of the server's Service. */}}
{{- define "muster.url" -}}
{{- include "muster.scheme" . }}://{{ last . }}.{{ (first .).Release.Namespace }}.svc:{{ include "muster.port" . -}}
{{- end -}}

{{/* The URL of one pod of a StatefulSet, with %s for the pod's name. */}}
{{- define "muster.podUrl" -}}
{{- include "muster.scheme" . }}://%s.{{ last . }}-nodes.{{ (first .).Release.Namespace }}.svc:{{ include "muster.port" . -}}
{{- end -}}
