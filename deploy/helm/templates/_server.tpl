{{/*
The objects that every server has. It takes a map:

  root, name       the chart's root, and the server's name
  args             flags besides those that all servers get
  ports            container ports. The probes go to the one called `muster`, which is the Service's by default
  pause            the seconds for which a pod goes on serving once it is told to stop
  spec             further fields of the Deployment or StatefulSet
  optionalSecret   a Secret whose keys become variables, if it exists

Names and selectors have no release's name in them, since applications are given these addresses. A namespace holds one release.
*/}}
{{- define "muster.server" -}}
{{- $server := list .root .name -}}
{{- $values := include "muster.values" $server | fromYaml -}}
{{- $port := include "muster.port" $server | int -}}
{{- range $key := list "listen" "data_dir" "registry" "peers" "admin_listen" "routes" "path_prefix" -}}
  {{- if hasKey $values.settings $key -}}
    {{- fail (printf "%s: the chart decides the setting `%s`, so take it out of `settings`" $.name $key) -}}
  {{- end -}}
{{- end -}}
{{- if and (dig "tls" "client_ca" "" $values.settings) (not (dig "tls" "client_ca_optional" false $values.settings)) -}}
  {{- fail (printf "%s: Kubernetes' probes show no certificate, so tls.client_ca needs tls.client_ca_optional: true" .name) -}}
{{- end -}}
apiVersion: apps/v1
kind: {{ if $values.storage }}StatefulSet{{ else }}Deployment{{ end }}
metadata:
  {{- include "muster.metadata" (list .root .name) | nindent 2 }}
spec:
  replicas: {{ $values.replicas }}
  {{- with .spec }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
  selector:
    matchLabels: { app: {{ .name }} }
  template:
    {{- include "muster.pod" (merge (dict "values" $values "port" $port) .) | nindent 4 }}
{{- with $values.storage }}
  serviceName: {{ $.name }}-nodes
  # Nothing needs a quorum or an order.
  podManagementPolicy: Parallel
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .class }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: { storage: {{ .size }} }
---
# Gives each pod a name of its own. A registry node must find its peers before it is ready.
apiVersion: v1
kind: Service
metadata:
  {{- include "muster.metadata" (list $.root (print $.name "-nodes")) | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: { app: {{ $.name }} }
  ports: [{ name: http, port: {{ $port }} }]
{{- end }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "muster.metadata" (list .root .name) | nindent 2 }}
spec:
  selector: { app: {{ .name }} }
  ports: [{ name: {{ include "muster.scheme" $server }}, port: {{ $port }} }]
---
# A Secret, since settings may hold tokens and webhooks' URLs.
apiVersion: v1
kind: Secret
metadata:
  {{- include "muster.metadata" (list .root (print .name "-settings")) | nindent 2 }}
data:
  settings.yml: {{ toYaml $values.settings | b64enc | quote }}
{{- if gt (int $values.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "muster.metadata" (list .root .name) | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: {{ .name }} }
{{- end }}
{{- end -}}

{{/* It takes a list of the chart's root and the object's name. */}}
{{- define "muster.metadata" -}}
name: {{ last . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  app.kubernetes.io/part-of: muster
  app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
{{- end -}}
