{{- if .Values.gateway.replicas -}}
{{- $args := list (printf "--admin-listen=%s:8081" .Values.listen) "--routes=/etc/muster/routes.yml" -}}
{{- $ports := list (dict "name" "routes" "containerPort" 8080) (dict "name" "muster" "containerPort" 8081) -}}
{{ include "muster.server" (dict "root" . "name" "gateway" "args" $args "ports" $ports) }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "muster.metadata" (list . "routes") | nindent 2 }}
data:
  routes.yml: {{ toJson .Values.gateway.routes }}
{{- end }}
